"""Turning names into devices."""

import logging
import re
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path

from partita.devices.bm.device import BmDevice, cards
from partita.devices.cpu.cores import usable_cores
from partita.devices.cpu.device import CpuDevice
from partita.devices.fpga.device import FpgaDevice
from partita.devices.profile import Profile
from partita.devices.roofline import RooflineDevice
from partita.graph.errors import DeviceError, PartitaError, brief, suggestion
from partita.graph.partition.device import Device

_ENTRY_POINTS = "partita.devices"
_PER_TENSOR = "fpga:sim:per-tensor"
_SIMULATED = ("fpga:sim", "bm:sim", "bm:emu")
_log = logging.getLogger("partita")


@dataclass(frozen=True)
class Availability:
    name: str
    usable: bool
    detail: str
    """What runs the device, or why it cannot be used."""


def open_device(name: str, *, check: bool = True) -> Device:
    """The device of this name. A plug-in's entry point `npu` serves `npu`, `npu:0` and so on.

    Without `check`, new bmodels are not tried against the CPU.
    """
    family, _, rest = name.partition(":")
    if name == "cpu":
        return CpuDevice()
    if name.lower().endswith(".toml"):
        return device_of_profile(Profile.read(Path(name)))
    if name in ("fpga:sim", _PER_TENSOR):
        return FpgaDevice(name, per_tensor=name == _PER_TENSOR)
    if family == "fpga" and rest.isdigit():
        raise DeviceError(f"{name}: Partita has no driver for an FPGA board. Use fpga:sim.")
    if family == "bm" and re.fullmatch(r"(sim|emu|\d+)(:.*)?", rest):
        return BmDevice(name, check=check)
    for entry in entry_points(group=_ENTRY_POINTS, name=family):
        try:
            device: Device = entry.load()(name)
        except PartitaError:
            raise
        except Exception as error:
            raise DeviceError(f"{name}: its plug-in {entry.value} failed: {brief(error)}") from error
        return device
    known = ["cpu", *_SIMULATED, _PER_TENSOR, *_plug_ins()]
    raise DeviceError(
        f"Unknown device {name!r}. The devices are {', '.join(known)}.{suggestion(name, known)}"
    )


def device_of_profile(profile: Profile) -> Device:
    return FpgaDevice(profile.name, profile) if profile.kind == "fpga" else RooflineDevice(profile)


def usual_devices(check: bool = True) -> list[Device]:
    """The CPU, and each real accelerator that is found and works."""
    devices: list[Device] = [CpuDevice()]
    for name in cards():
        try:
            devices.append(open_device(name, check=check))
        except PartitaError as error:
            _log.warning("Carrying on without %s", error)
    return devices


def survey() -> list[Availability]:
    found = [Availability("cpu", True, f"onnxruntime on {usable_cores()} cores; takes every op")]
    for name in (*_SIMULATED, "bm:0", "fpga:0", *_plug_ins()):
        try:
            simulation = open_device(name).simulation
            found.append(Availability(name, True, f"simulated: {simulation}" if simulation else "a plug-in"))
        except PartitaError as error:
            found.append(Availability(name, False, str(error).removeprefix(f"{name}: ")))
    return found


def _plug_ins() -> list[str]:
    return sorted(entry_points(group=_ENTRY_POINTS).names)
