"""How long plans of 10,000 nodes take to write, and how their pages answer in headless Chromium.

python -m benchmarks.viewer_scale

The target is a page written in under 10 s. That includes explaining the plan, but not making it.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from playwright.sync_api import Browser

import partita
from tests.viewer.browser import chromium, find, opened, settle
from tests.viewer.plans import large_plan

NODES = 10_000
CASES = [("chain", 0.0), ("residual", 0.01), ("residual", 0.3), ("tangle", 0.05), ("fan", 0.1)]


def seconds(work: Callable[[], object]) -> float:
    start_s = time.perf_counter()
    work()
    return time.perf_counter() - start_s


def page_times_s(browser: Browser, path: Path) -> tuple[float, float]:
    """To open the page, and for the slowest of a search, expanding all, a pan and a fit."""
    start_s = time.perf_counter()
    with opened(browser, path) as page:
        open_s = time.perf_counter() - start_s
        actions = [
            partial(find, page, f"n{NODES // 2}"),
            partial(page.dispatch_event, "#open-all", "click"),
            partial(page.keyboard.press, "ArrowDown"),
            partial(page.keyboard.press, "f"),
        ]
        return open_s, max(seconds(action) + seconds(partial(settle, page)) for action in actions)


def main() -> None:
    print("shape     segments  .html s  .svg s  .dot s  page MB  open s  slowest action s")
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        for shape, cuts in CASES:
            plan = large_plan(shape, NODES, cuts=cuts)
            paths = [Path(folder, f"plan.{suffix}") for suffix in ("html", "svg", "dot")]
            times = " ".join(f"{seconds(partial(partita.view, plan, path)):7.1f}" for path in paths)
            open_s, action_s = page_times_s(browser, paths[0])
            size = paths[0].stat().st_size / 1e6
            print(f"{shape:9} {len(plan.segments):8}  {times} {size:8.1f} {open_s:7.1f} {action_s:17.2f}")


if __name__ == "__main__":
    main()
