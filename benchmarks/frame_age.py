"""Whether frame age stays flat when a 25 frames/s RTSP camera feeds a 5 frames/s pipeline for 60 s.

    python -m benchmarks.frame_age [--max-age SECONDS]

It needs the `dev` extra and the server that .ci/install-rtsp-server installs. Age runs from the moment that
the camera sent a frame, whose number is in its pixels, so time in the server and in sockets counts too. The
exit status is 1 if the last 10 s have a median age over 50 ms above that of the first.
"""

import argparse
import statistics
import sys
import time
from collections import defaultdict

import numpy as np

import partita
from partita.devices import PacedDevice
from tests.support.rtsp import Publisher, rtsp_server

SECONDS, WINDOW_S, NODE_S = 60, 10, 0.2
MOST_DRIFT_S = 0.05
BITS = 2 ** np.arange(16)


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--max-age", type=float)
    max_age_s = parser.parse_args().max_age
    b = partita.GraphBuilder()
    plan = partita.partition(
        b.build(b.op("Abs", b.input("x", (1, 3, 48, 64)))), [PacedDevice("slow", NODE_S)]
    )
    sent_s: list[float] = []
    ages_s: dict[int, list[float]] = defaultdict(list)

    def numbered() -> np.ndarray:
        """Stripes that spell the frame's number in binary."""
        stripes = np.uint8(255) * (len(sent_s) & BITS > 0)
        sent_s.append(time.perf_counter())
        return stripes.repeat(4)[:, None]

    with rtsp_server() as url, Publisher(url("camera"), numbered):
        start_s = None
        with partita.video.stream(plan, [url("camera")], max_age_s=max_age_s) as results:
            for result in results:
                now_s = time.perf_counter()
                start_s = start_s or now_s
                if now_s - start_s >= SECONDS:
                    break
                number = BITS[result.frame.rgb[24, 2::4, 0] > 127].sum()
                ages_s[int((now_s - start_s) // WINDOW_S)].append(now_s - sent_s[number])
    print("from s  results/s  median age ms  worst ms")
    medians_s = [statistics.median(ages) for ages in ages_s.values()]
    for (window, ages), median_s in zip(ages_s.items(), medians_s, strict=True):
        rate, worst_s = len(ages) / WINDOW_S, max(ages)
        print(f"{window * WINDOW_S:6} {rate:10.1f} {median_s * 1e3:14.0f} {worst_s * 1e3:9.0f}")
    print(results.counts[0])
    return int(medians_s[-1] - medians_s[0] > MOST_DRIFT_S)


if __name__ == "__main__":
    sys.exit(main())
