"""Large files that are mapped instead of read, so that their bytes take memory only while they are used."""

import contextlib
import mmap
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from partita.support.errors import ModelError

SMALLEST_MAPPED_BYTES = 64 << 20


class MappedFile(mmap.mmap):
    """Read-only. It stays valid when the file is replaced or deleted, but not when it is written in place."""

    def __new__(cls, path: Path) -> "MappedFile":
        with path.open("rb") as file:
            return super().__new__(cls, file.fileno(), 0, access=mmap.ACCESS_READ)

    def __init__(self, path: Path) -> None:
        self._path, self._status = path.absolute(), path.stat()

    def require_unchanged(self) -> None:
        """Reading past the end of a file that has shrunk would kill the process."""
        try:
            now = self._path.stat()
            is_changed = os.path.samestat(now, self._status) and now.st_mtime_ns != self._status.st_mtime_ns
        except OSError:
            is_changed = False
        if is_changed or self.size() < len(self):
            raise ModelError(f"{self._path} has been written to since it was loaded. Load it again.")

    def release_pages(self) -> None:
        """Give back the memory that it has been read into. It is read again where it is needed."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self.madvise(mmap.MADV_DONTNEED)


def bytes_of(path: Path) -> bytes | MappedFile:
    return MappedFile(path) if path.stat().st_size >= SMALLEST_MAPPED_BYTES else path.read_bytes()


def mapping_of(array: object) -> MappedFile | None:
    """The file that an array, or a view of one, lies in."""
    while array is not None and not isinstance(array, MappedFile):
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    return array


@contextlib.contextmanager
def reading(arrays: Iterable[object]) -> Iterator[None]:
    """For a block that copies from arrays which may be mapped."""
    files = {id(mapped): mapped for array in arrays if (mapped := mapping_of(array))}.values()
    for mapped in files:
        mapped.require_unchanged()
    yield
    for mapped in files:
        mapped.release_pages()
