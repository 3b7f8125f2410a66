"""Output files that appear whole or not at all."""

import contextlib
import secrets
from collections.abc import Iterator
from pathlib import Path

from partita.graph.errors import VideoError


@contextlib.contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """A scratch file, which takes the place of `path` if the block ends well and has not removed it."""
    target = path.resolve()
    scratch = target.with_name(f".partita-{secrets.token_hex(4)}.part")
    with writing(path):
        if target.exists() and not target.is_file():
            raise VideoError(f"Cannot write {path}: it is not a regular file. Choose another name.")
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch(exist_ok=False)
    try:
        yield scratch
        if scratch.exists():
            with writing(path):
                scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@contextlib.contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """Name `path` in whatever the system refuses inside the block."""
    try:
        yield
    except OSError as error:
        raise VideoError(f"Cannot write {path}: {error.strerror or error}.") from error
