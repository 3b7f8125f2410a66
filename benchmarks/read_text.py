"""A pipeline of PP-OCR's detector and recogniser against RapidOCR with the same models, on rendered lines.

pip install --no-deps rapidocr-onnxruntime==1.4.4 pyclipper shapely
python -m benchmarks.read_text [--pages 12] [--rounds 3] [--det FILE --rec FILE]

Both keep their defaults, except that RapidOCR does not run its third model, for text that is upside down.
Its detector enlarges a small frame, and ours shrinks a large one. Each reads the pages once untimed.
"""

import argparse
import itertools
from collections import Counter
from collections.abc import Generator
from functools import partial

import numpy as np
from rapidocr_onnxruntime import RapidOCR

import partita
from benchmarks.racing import race
from benchmarks.rendered_text import page
from tests.support.downloads import fetch

SIZES = (640, 384), (1280, 720)
Lines = Generator[list[str], None, None]


def ours(det: str, rec: str, pictures: list[np.ndarray]) -> Lines:
    steps = {"lines": {"model": det, "task": "text"}, "read": {"model": rec, "task": "ctc", "on": "lines"}}
    with partita.video.stream(partita.video.Pipeline(steps), [itertools.cycle(pictures)]) as results:
        for result in results:
            yield [line["read"]["text"] for line in result.record["lines"]["detections"]]


def rapidocr(det: str, rec: str, pictures: list[np.ndarray]) -> Lines:
    read = RapidOCR(det_model_path=det, rec_model_path=rec, use_cls=False)
    for bgr in itertools.cycle([picture[..., ::-1].copy() for picture in pictures]):
        yield [text.strip() for _, text, _ in read(bgr)[0] or ()]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--pages", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--det")
    parser.add_argument("--rec")
    args = parser.parse_args()
    det = args.det or str(fetch("ch_PP-OCRv4_det_infer.onnx"))
    rec = args.rec or str(fetch("ch_PP-OCRv4_rec_infer.onnx"))
    for size in SIZES:
        print("{}x{}".format(*size))
        pictures, truth = zip(*(page(seed, size) for seed in range(args.pages)), strict=True)
        ways = {
            "Partita": partial(ours, det, rec, pictures),
            "RapidOCR": partial(rapidocr, det, rec, pictures),
        }
        ratio, answers = race(ways, args.pages, args.pages, args.rounds)
        for name, pages in answers.items():
            exact = sum((Counter(a) & Counter(b)).total() for a, b in zip(pages, truth, strict=False))
            print(f"  {name} reads {exact} of {sum(map(len, truth))} lines exactly")
        print(f"  Measured: {ratio:.2f}x RapidOCR's frames/s (target: 1.3x, and as many lines)")


if __name__ == "__main__":
    main()
