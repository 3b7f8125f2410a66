"""Talking to the user. Results go to stdout, and everything else to stderr."""

import contextlib
import logging
from enum import IntEnum
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


class Exit(IntEnum):
    FAILED = 1
    DAMAGED_INPUT = 3
    INTERRUPTED = 130


@cache
def console(*, stderr: bool) -> "Console":
    from rich.console import Console

    # Names come from users' files, so nothing in them may be read as markup.
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = max(made.width, 160)
    return made


def say(text: str, style: str | None = None) -> None:
    with contextlib.suppress(OSError):  # a terminal that has hung up must not keep files from being finished
        console(stderr=True).print(text, style=style, soft_wrap=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else None)


def log_to_stderr() -> None:
    logger = logging.getLogger("partita")
    logger.setLevel(logging.INFO)
    logger.addHandler(_Handler())
