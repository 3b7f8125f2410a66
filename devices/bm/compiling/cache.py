"""The bmodels on disk, and the verdicts on segments that gave none.

An entry is one file: a line with the SHA-256 of the rest, a line of JSON, and the bmodel. It is replaced
whole, so a reader needs no lock. The lock only keeps two processes from compiling the same thing.
"""

import contextlib
import hashlib
import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from partita.support.errors import OutputError
from partita.support.files import cache_folder, write_whole

_VERSION = 1
_log = logging.getLogger("partita")


@dataclass(frozen=True)
class Entry:
    bmodel: bytes = field(default=b"", repr=False)
    checked_on: list[str] = field(default_factory=list)
    """Where the bmodel has agreed with the CPU: "simulator", "card", both or neither."""
    faults: list[tuple[int, str]] = field(default_factory=list)
    """The position in the segment of each node at fault, and why."""


def folder() -> Path:
    return cache_folder("bmodels")


def read(key: str) -> Entry | None:
    try:
        digest, _, rest = _path(key).read_bytes().partition(b"\n")
    except OSError:
        return None
    if digest != _digest(key, rest):
        _log.warning("The cached bmodel %s is damaged, and has to be built again.", _path(key))
        return None
    header, _, bmodel = rest.partition(b"\n")
    return Entry(bmodel, **json.loads(header))


def write(key: str, entry: Entry) -> None:
    """A cache that cannot be written costs time, but stops nothing."""
    header = json.dumps({"checked_on": entry.checked_on, "faults": entry.faults})
    rest = header.encode() + b"\n" + entry.bmodel
    try:
        write_whole(_path(key), _digest(key, rest) + b"\n" + rest)
    except OutputError as error:
        _log.warning("%s The next start will do this work again.", error)


@contextlib.contextmanager
def locked(key: str) -> Iterator[None]:
    from filelock import FileLock

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):  # read-only, or a file system with no locks
            folder().mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder() / f".{key}.lock"))
        yield


def _path(key: str) -> Path:
    return folder() / f"{key}.v{_VERSION}"


def _digest(key: str, content: bytes) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(content)
    return digest.hexdigest().encode()
