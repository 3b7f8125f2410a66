"""The frames/s of `partita serve` with no one watching, over those of `partita run`.

    python -m benchmarks.serve_speed [--seconds 10] [--rounds 3]

Both take the same two long clips through the demo's model, as fast as they can, and take turns. Each is
counted from outside, over the same time after a warm-up. The exit status is 1 if the ratio is under 0.95.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import av

from partita.cli.demo.scene import Scene
from partita.cli.demo.show import MODEL, write_clip
from tests.support.command import COMMAND
from tests.support.service import serve_command, until

TARGET, WARM_UP_S, STREAMS = 0.95, 2, 2
CLIP_FRAMES, MOST_FPS = 100, 4000


def rate(delivered: Callable[[], int], seconds: float) -> float:
    until(delivered)
    time.sleep(WARM_UP_S)
    before, start_s = delivered(), time.perf_counter()
    time.sleep(seconds)
    return (delivered() - before) / (time.perf_counter() - start_s)


def run_fps(clips: list[Path], seconds: float) -> float:
    records = clips[0].with_suffix(".jsonl")
    with (
        records.open("w") as file,
        subprocess.Popen([*COMMAND, "run", MODEL, *clips], stdout=file, stderr=subprocess.DEVNULL) as process,
    ):
        try:
            fps = rate(lambda: records.read_bytes().count(b"\n"), seconds)
            assert process.poll() is None, "the clips were too short"
            return fps
        finally:
            process.kill()


def serve_fps(clips: list[Path], seconds: float) -> float:
    with serve_command(MODEL, *clips) as (_, client):
        fps = rate(lambda: sum(x["counts"]["delivered"] for x in client.streams().values()), seconds)
        assert {x["state"] for x in client.streams().values()} == {"running"}, "the clips were too short"
        return fps


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        short, long = Path(folder, "short.mp4"), Path(folder, "long.ts")
        write_clip(Scene(0), short, CLIP_FRAMES)
        repeat(short, long, round(MOST_FPS * (options.seconds + 2 * WARM_UP_S) / STREAMS / CLIP_FRAMES))
        clips = [long] * STREAMS
        rounds = [
            (run_fps(clips, options.seconds), serve_fps(clips, options.seconds))
            for _ in range(options.rounds)
        ]
    for run, serve in rounds:
        print(f"run {run:7.1f}   serve {serve:7.1f} frames/s   {serve / run:.3f}")
    ratio = statistics.median(serve / run for run, serve in rounds)
    print(f"serve over run: {ratio:.3f} in the median")
    return int(ratio < TARGET)


def repeat(clip: Path, target: Path, times: int) -> None:
    """Transport streams can be joined end to end."""
    with av.open(str(clip)) as source, av.open(str(target), "w") as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                container.mux(packet)
    target.write_bytes(target.read_bytes() * times)


if __name__ == "__main__":
    sys.exit(main())
