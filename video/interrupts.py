"""Holding Ctrl-C back for a moment."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """A signal that would raise KeyboardInterrupt inside the block raises it just after."""
    stops = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    held = [number for number in stops if signal.getsignal(number) is signal.default_int_handler]
    arrived: list[int] = []
    for number in held:
        signal.signal(number, lambda received, _: arrived.append(received))
    try:
        yield
    finally:
        for number in held:
            signal.signal(number, signal.default_int_handler)
    if arrived:
        raise KeyboardInterrupt
