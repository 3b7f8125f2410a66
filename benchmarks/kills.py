"""What `kill -9` leaves of a camera's files, for `partita run` and `partita serve` in turn.

    python -m benchmarks.kills [--kills 100] [--at-once 4]

It needs the `dev` extra and the server that .ci/install-rtsp-server installs. Each kill comes at a random
moment in the 5 s after the first record. A video's lack runs from when the camera sent its last picture,
whose number is in its pixels. The exit status is 1 if a file does not play or parse, or over 2 s is lacking.
"""

import argparse
import contextlib
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import av

from benchmarks.numbered_cameras import NumberedCamera, number_in, tiny_model
from tests.support.command import COMMAND
from tests.support.rtsp import rtsp_server
from tests.support.service import serve_command, until

TARGET_S, LONGEST_S, FILE_S = 2.0, 5.0, 2


def kill_run(model: Path, url: str, folder: Path, after_s: float) -> float:
    """Gives the time of the kill."""
    command = [*COMMAND, "run", model, url, "-o", folder / "o.mp4", "-o", folder / "o.jsonl"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            until((folder / "o.jsonl").exists)
            time.sleep(after_s)
            return time.time()
        finally:
            process.kill()


def kill_serve(model: Path, url: str, folder: Path, after_s: float) -> float:
    with serve_command(model, url, "--record", folder, "--record-length", FILE_S) as (process, _):
        until(lambda: list(folder.glob("*/*.jsonl")))
        time.sleep(after_s)
        process.kill()
        return time.time()


def lacks_s(folder: Path, killed_s: float, camera: NumberedCamera) -> tuple[float, float]:
    """Of the videos and of the records. It raises if any file is damaged or empty."""
    read_s, shown_s = [], []
    for path in folder.rglob("*.jsonl"):
        *lines, rest = path.read_text().split("\n")
        if rest or not lines:
            raise ValueError(f"{path.name} does not end with a whole line")
        read_s += [datetime.fromisoformat(json.loads(line)["utc"]).timestamp() for line in lines]
    for path in folder.rglob("*.mp4"):
        with av.open(str(path)) as container:
            shown_s.append(max(camera.sent_s[number_in(frame)] for frame in container.decode(video=0)))
    return killed_s - max(shown_s, default=min(read_s)), killed_s - max(read_s)


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--at-once", type=int, default=4)
    parser.add_argument("--fps", type=int, default=25)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    moments_s = [chance.uniform(0, LONGEST_S) for _ in range(options.kills)]
    with (
        tempfile.TemporaryDirectory() as root,
        rtsp_server() as url,
        contextlib.closing(NumberedCamera(url("a"), options.fps)) as camera,
    ):
        model = tiny_model(Path(root))
        until(lambda: len(camera.sent_s) > 2)

        def trial(number: int) -> tuple[float, float] | None:
            folder, kill = Path(root, str(number)), (kill_run, kill_serve)[number % 2]
            killed_s = kill(model, url("a"), folder, moments_s[number])
            try:
                return lacks_s(folder, killed_s, camera)
            except (ValueError, IndexError, av.FFmpegError) as error:
                print(f"Kill {number} left a damaged file: {error}")
                return None

        with ThreadPoolExecutor(options.at_once) as pool:
            whole = list(filter(None, pool.map(trial, range(options.kills))))
    print(f"{len(whole)} of {options.kills} kills left only files that play or parse.")
    for name, found_s in zip((".mp4", ".jsonl"), zip(*whole, strict=True), strict=False):
        print(f"{name:7} lacks {statistics.median(found_s):.2f} s as a median, {max(found_s):.2f} s at most")
    return int(len(whole) < options.kills or max(map(max, whole)) > TARGET_S)


if __name__ == "__main__":
    sys.exit(main())
