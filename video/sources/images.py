"""Still images as frames."""

import re
from collections.abc import Generator, Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from partita.support.errors import VideoError, brief
from partita.video.sources.video import Frame, Video

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".jfif", ".avif")


class Images(Video):
    """The images among `paths`, by name, with 2 before 10. One that cannot be read is a problem."""

    def __init__(self, name: str, paths: Iterable[Path]) -> None:
        super().__init__(name)
        self.files = sorted((path for path in paths if path.suffix.lower() in SUFFIXES), key=_natural)
        self.frame_count = len(self.files)
        if not self.files:
            raise VideoError(
                f"{name} has no image ({', '.join(SUFFIXES[:5])}, ...). Videos are given one by one."
            )

    def _read(self) -> Generator[Frame, None, None]:
        index = 0
        for path in self.files:
            try:
                with Image.open(path) as image:
                    rgb = upright_rgb(image)
            except Exception as error:  # Pillow's decoders raise errors of many kinds
                self.unreadable += 1
                self.problems.append(
                    f"{path} cannot be read ({getattr(error, 'strerror', None) or brief(error)})"
                )
            else:
                yield Frame(rgb, index, index / self.fps, str(path))
                index += 1
        if not index:
            raise VideoError(f"The image {self.problems[0]}.")


def upright_rgb(image: Image.Image) -> NDArray[np.uint8]:
    """Alpha is ignored, as by the loaders that models are trained with."""
    if image.getexif():
        image = ImageOps.exif_transpose(image) or image
    if image.mode.startswith("I"):  # 16 bits, which Pillow would clip instead of scaling
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.mode == "P":
        image = image.convert("RGBA")
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _natural(path: Path) -> list[int | str]:
    return [int(part) if n % 2 else part.casefold() for n, part in enumerate(re.split(r"(\d+)", str(path)))]
