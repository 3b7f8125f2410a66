"""Whether `partita serve` stays flat while RTSP cameras are killed, added and removed. Linux only.

    python -m benchmarks.service_soak [--cameras 16] [--seconds 600]

It needs the `dev` extra and the server that .ci/install-rtsp-server installs. The service records, prunes,
and is asked for pictures and metrics throughout. It is measured after the first fifth of the time and at the
end, each time with every camera running. The exit status is 1 if memory, threads or descriptors grow by 5%,
or if a frame is missing from the counts or from the recordings.
"""

import argparse
import contextlib
import itertools
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.numbered_cameras import NumberedCamera, tiny_model
from tests.support.rtsp import rtsp_server
from tests.support.service import Client, serve_command, until

TARGET = 0.05
FILE_S, KEPT_S = 10, 120


class Site:
    """The cameras, and what is done to them."""

    def __init__(self, client: Client, url: Callable[[str], str], fps: int, recordings: Path) -> None:
        self.client, self.url, self.fps, self.recordings = client, url, fps, recordings
        self.cameras: dict[str, NumberedCamera | None] = {}
        self.totals: Counter[str] = Counter()
        self.faults: list[str] = []
        self._numbers = itertools.count()
        self._lines: dict[Path, int] = {}

    def add(self) -> None:
        name = f"camera{next(self._numbers)}"
        self.cameras[name] = NumberedCamera(self.url(name), self.fps)
        self.client.add(name, self.url(name))
        self.totals["added"] += 1

    def kill(self, name: str) -> None:
        if camera := self.cameras[name]:
            camera.close()
            self.cameras[name] = None
            self.totals["killed"] += 1

    def revive(self) -> None:
        for name, camera in self.cameras.items():
            self.cameras[name] = camera or NumberedCamera(self.url(name), self.fps)

    def remove(self, name: str) -> None:
        last = self.client.delete(f"/api/streams/{name}").json()
        if camera := self.cameras.pop(name):
            camera.close()
        self.count_lines()
        self._account(last, sum(count for path, count in self._lines.items() if path.parent.name == name))

    def count_lines(self) -> None:
        """Before their files are pruned."""
        for path in self.recordings.glob("*/*.jsonl"):
            with contextlib.suppress(FileNotFoundError):
                self._lines[path] = path.read_bytes().count(b"\n")

    def _account(self, last: dict[str, Any], lines: int) -> None:
        counts, lost = last["counts"], last["outputs"]["jsonl"]["lost"]
        dropped, failed = sum(counts["dropped"].values()), sum(counts["failed"].values())
        self.totals.update(
            read=counts["read"],
            delivered=counts["delivered"],
            dropped=dropped,
            failed=failed,
            recorded=lines,
            unrecorded=lost,
            reconnections=last["reconnections"],
        )
        if counts["read"] != counts["delivered"] + dropped + failed or lines + lost != counts["delivered"]:
            self.faults.append(f"{last['name']}: {counts}, with {lines} lines and {lost} left out")

    def churn(self, seconds: float, chance: random.Random) -> None:
        end_s = time.monotonic() + seconds
        while time.monotonic() < end_s:
            name, action = chance.choice(list(self.cameras)), chance.random()
            if action < 0.3:
                self.kill(name)
            elif action < 0.55:
                self.revive()
            elif action < 0.8:
                self.remove(name)
                self.add()
            else:
                self.count_lines()
                with self.client.stream("GET", f"/api/streams/{name}/live.mjpg"):
                    self.client.get(f"/api/streams/{name}/snapshot.jpg")
            self.client.get("/metrics").raise_for_status()
            time.sleep(chance.uniform(0, 2))

    def settle(self) -> None:
        self.revive()
        until(lambda: time.sleep(0.5) or all(x["state"] == "running" for x in self.client.streams().values()))
        time.sleep(6)  # for the readers of removed cameras to time out


def usage(pid: int) -> dict[str, float]:
    samples = []
    for _ in range(15):
        status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        descriptors = len(list(Path(f"/proc/{pid}/fd").iterdir()))
        samples.append((int(status["VmRSS"].split()[0]) / 1000, int(status["Threads"]), descriptors))
        time.sleep(0.2)
    medians = map(statistics.median, zip(*samples, strict=True))
    return dict(zip(("memory, MB", "threads", "descriptors"), medians, strict=True))


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--cameras", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--fps", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as folder, rtsp_server() as url:
        recordings = Path(folder, "recordings")
        flags = ["--record", recordings, "--record-length", FILE_S, "--record-max-age", KEPT_S]
        with serve_command(tiny_model(Path(folder)), *flags, "--state", f"{folder}/state") as (
            process,
            client,
        ):
            site, usages = Site(client, url, options.fps, recordings), []
            for _ in range(options.cameras):
                site.add()
            for share in (0.2, 0.8):
                site.churn(share * options.seconds, chance)
                site.settle()
                usages.append(usage(process.pid))
            for name in list(site.cameras):
                site.remove(name)
    (warm, end), growths = usages, []
    print(f"{'':12}     warm      end  growth")
    for name in warm:
        growths.append(end[name] / warm[name] - 1)
        print(f"{name:12} {warm[name]:8.1f} {end[name]:8.1f} {growths[-1]:+7.1%}")
    print(", ".join(f"{count} {name}" for name, count in site.totals.items()))
    print("\n".join(site.faults) or "Every frame is accounted for.")
    return int(max(growths) >= TARGET or bool(site.faults) or not site.totals["delivered"])


if __name__ == "__main__":
    sys.exit(main())
