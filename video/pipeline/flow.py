"""How frames flow through a run: in what batches, how fresh, and what happens at a fault."""

from dataclasses import dataclass
from numbers import Integral, Real

from partita.runtime.faults import FaultPolicy
from partita.support.errors import VideoError


@dataclass(frozen=True, kw_only=True)
class Flow(FaultPolicy):
    frames: int | None = None
    """The most frames to read from each input."""
    batch: int = 1
    batch_wait_s: float = 0.05
    """How long a batch's first frame waits for the rest."""
    max_age_s: float | None = None
    """A live frame whose result would come later than this is dropped."""
    source_timeout_s: float = 5.0
    retries: int | None = None
    """How many times in a row a live source is opened again. None is no limit."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, kind, least in (
            ("frames", Integral, 1),
            ("batch", Integral, 1),
            ("retries", Integral, 0),
            ("batch_wait_s", Real, 0),
            ("max_age_s", Real, 0.001),
            ("source_timeout_s", Real, 0.001),
        ):
            value = getattr(self, name)
            if value is not getattr(Flow, name) and not (
                isinstance(value, kind) and least <= float(value) < 1e18
            ):
                wanted = "a count" if kind is Integral else "seconds,"
                raise VideoError(f"{name} must be {wanted} at least {least}, not {value!r}.")
