"""The EdgeBoard FPGA: its byte formats, a compiler that writes them, and a simulator that runs them."""

from partita.devices.fpga import formats

__all__ = ["formats"]
