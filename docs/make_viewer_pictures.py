"""Renews the pictures of guides/viewer.md. They show measured times, so run it on a quiet machine.

python -m docs.make_viewer_pictures
"""

import json
import tempfile
from pathlib import Path

import onnx

from examples.resnet18 import build_resnet18
from partita.cli.demo.scene import Scene
from partita.cli.demo.show import MODEL, write_clip
from tests.support.command import partita_command
from tests.viewer.browser import chromium, opened, press

PIPELINE = f"""\
version = 1
devices = ["bm:emu", "cpu"]
steps.shapes = {{ model = {json.dumps(str(MODEL))}, track = true }}
steps.kind = {{ model = "resnet18.onnx", task = "classify", on = "shapes" }}
steps.gate = {{ line = [[80, 0], [80, 90]], on = "shapes" }}
"""
COMMANDS = {
    "viewer": "run resnet18.onnx clip.mp4 --frames 24 --devices fpga:sim,bm:emu,cpu",
    "viewer-pipeline": "run site.toml clip.mp4 --frames 8",
    "viewer-errors": "check resnet18.onnx clip.mp4 --frames 1 --devices fpga:sim",
}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        folder = Path(scratch)
        onnx.save(build_resnet18(), folder / "resnet18.onnx")
        write_clip(Scene(0), folder / "clip.mp4", 24)
        (folder / "site.toml").write_text(PIPELINE, encoding="utf-8")
        for name, command in COMMANDS.items():
            done = partita_command(*command.split(), "--report", "page.html", cwd=folder)
            if done.returncode:
                raise SystemExit(done.stderr)
            with opened(browser, folder / "page.html") as page:
                if name == "viewer-pipeline":
                    page.focus("#lanes")
                    press(page, "Home", "ArrowRight")
                if name == "viewer-errors":
                    page.locator("#layers .row").first.click()
                    press(page, "Escape")
                page.screenshot(path=Path(__file__).with_name(f"{name}.png"), animations="disabled")


if __name__ == "__main__":
    main()
