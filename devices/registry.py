"""Turning names into devices. The large families are imported only when one of theirs is named."""

import logging
import re
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING

from partita.devices.bm.running.libraries import card_indices
from partita.devices.cpu import convert
from partita.devices.cpu.device import CpuDevice
from partita.devices.openvino.device import OpenVinoDevice, openvino_accelerators, openvino_devices
from partita.devices.ort.device import OrtDevice, gpu_providers, providers
from partita.graph.partition.device import Device
from partita.support.cores import usable_cores
from partita.support.errors import DeviceError, PartitaError, brief, suggestion

if TYPE_CHECKING:
    from partita.devices.profile import Profile

_ENTRY_POINTS = "partita.devices"
_PER_TENSOR = "fpga:sim:per-tensor"
_SIMULATED = ("fpga:sim", "bm:sim", "bm:emu")
# What people type for a kind of device. By spelling alone, "cpu" would be the nearest to most of these.
_MEANT = {
    "gpu": ("ort:CUDA", "openvino:GPU"),
    "cuda": ("ort:CUDA",),
    "tpu": ("bm:0", "bm:sim"),
    "npu": ("openvino:NPU",),
}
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
        from partita.devices.profile import Profile

        return device_of_profile(Profile.read(Path(name)))
    if name in ("fpga:sim", _PER_TENSOR):
        from partita.devices.fpga.device import FpgaDevice

        return FpgaDevice(name, per_tensor=name == _PER_TENSOR)
    if family == "fpga" and rest.isdigit():
        raise DeviceError(f"{name}: Partita has no driver for an FPGA board. Use fpga:sim.")
    if family == "bm" and re.fullmatch(r"(sim|emu|\d+)(:.*)?", rest):
        from partita.devices.bm.device import BmDevice

        return BmDevice(name, check=check)
    if family == "ort" and rest:
        return OrtDevice(name)
    if family == "openvino" and rest:
        return OpenVinoDevice(name)
    for entry in entry_points(group=_ENTRY_POINTS, name=family):
        try:
            device: Device = entry.load()(name)
        except PartitaError:
            raise
        except Exception as error:
            raise DeviceError(f"{name}: its plug-in {entry.value} failed: {brief(error)}") from error
        return device
    known = ["cpu", *_SIMULATED, _PER_TENSOR, "bm:0", "openvino:CPU", "ort:CUDA", *_plug_ins()]
    meant = _MEANT.get(family.lower())
    hint = f" Did you mean {' or '.join(map(repr, meant))}?" if meant else suggestion(name.lower(), known)
    raise DeviceError(f"Unknown device {name!r}. The devices are {', '.join(known)}.{hint}")


def device_of_profile(profile: "Profile") -> Device:
    from partita.devices.fpga.device import FpgaDevice
    from partita.devices.roofline import RooflineDevice

    return FpgaDevice(profile.name, profile) if profile.kind == "fpga" else RooflineDevice(profile)


def usual_devices(check: bool = True) -> list[Device]:
    """The CPU, and each real accelerator that is found and works."""
    devices: list[Device] = [CpuDevice()]
    for name in (*cards(), *gpu_providers()[:1], *openvino_accelerators()):
        try:
            devices.append(open_device(name, check=check))
        except PartitaError as error:
            _log.warning("Carrying on without %s", error)
    return devices


def survey() -> list[Availability]:
    cpu = f"onnxruntime on {usable_cores()} cores; takes every op; {convert.described()}"
    found = [Availability("cpu", True, cpu)]
    real = (*(cards() or ["bm:0"]), *(openvino_devices() or ["openvino:CPU"]), *(providers() or ["ort:CUDA"]))
    for name in (*_SIMULATED, *real, "fpga:0", *_plug_ins()):
        try:
            found.append(Availability(name, True, _described(open_device(name))))
        except PartitaError as error:
            found.append(Availability(name, False, str(error).removeprefix(f"{name}: ")))
    return found


def cards() -> list[str]:
    """The device names of the cards that Sophgo's driver has found."""
    return [f"bm:{index}" for index in card_indices()]


def _described(device: Device) -> str:
    from partita.devices.bm.device import BmDevice

    if device.simulation:
        return f"simulated: {device.simulation}"
    if isinstance(device, BmDevice):
        return f"a Sophgo {device.chip}, in {', '.join(device.precisions)}"
    if isinstance(device, OpenVinoDevice | OrtDevice):
        return f"{'onnxruntime' if isinstance(device, OrtDevice) else 'OpenVINO'} {device.version}"
    return "a plug-in"


def _plug_ins() -> list[str]:
    return sorted(entry_points(group=_ENTRY_POINTS).names)
