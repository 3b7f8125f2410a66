"""The chips and precisions that the compiler builds for."""

from dataclasses import dataclass

from partita.support.errors import DeviceError

PRECISIONS = {"bm1684": ("f32",), "bm1684x": ("f32", "f16", "bf16"), "bm1688": ("f32", "f16")}
CHIP_IDS = {0x1684: "bm1684", 0x1686: "bm1684x", 0x1686A200: "bm1688"}
"""What `bm_get_chipid` answers."""


@dataclass(frozen=True)
class Target:
    chip: str = "bm1688"  # it simulates fastest
    precision: str = "f32"

    def __post_init__(self) -> None:
        if self.chip not in PRECISIONS:
            raise DeviceError(f"Unknown chip {self.chip!r}. The chips are {', '.join(PRECISIONS)}.")
        if self.precision not in (known := PRECISIONS[self.chip]):
            raise DeviceError(f"{self.chip} has no precision {self.precision!r}. It has {', '.join(known)}.")

    @property
    def bits(self) -> int:
        return 32 if self.precision == "f32" else 16

    def __str__(self) -> str:
        return f"{self.chip} {self.precision}".upper()
