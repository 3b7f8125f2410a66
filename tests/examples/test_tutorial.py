"""The tutorial's commands, as its page gives them. Only the download and the service's port differ."""

import json
import re
import shlex
import shutil
import signal
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.clips import read_clip
from tests.support.command import partita_command
from tests.support.downloads import fetch
from tests.support.service import serve_command

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")
COMMANDS = [
    shlex.split(line)
    for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    for line in block.splitlines()
]
FRAMES = 120


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_tutorial_does_what_it_says(tmp_path):
    shutil.copy(fetch("centerface.onnx"), tmp_path)
    shutil.copy(fetch("carphone_pristine.mp4"), tmp_path / "clip.mp4")
    [pipeline] = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "site.toml").write_text(pipeline)
    *finite, serve = (arguments for program, *arguments in COMMANDS if program == "partita")
    paths = [urlsplit(arguments[-1]).path for program, *arguments in COMMANDS if program == "curl"]
    assert len(finite) + 1 + len(paths) == len(COMMANDS)

    printed = ""
    for arguments in finite:
        run = partita_command(*arguments, cwd=tmp_path)
        assert run.returncode == 0, run.stderr
        printed += run.stdout

    faces = records(tmp_path / "faces.jsonl")
    assert [len(record["detections"]) for record in faces] == [1] * FRAMES
    assert f'"width": {faces[0]["width"]}, "height": {faces[0]["height"]}' in PAGE
    assert len(read_clip(tmp_path / "faces.mp4")) == len(read_clip(tmp_path / "site.mp4")) == FRAMES
    assert [len(record["detections"]) for record in records(tmp_path / "split.jsonl")] == [1] * 30
    assert "fpga:sim" in (tmp_path / "run.html").read_text(encoding="utf-8")
    assert "Boxes: 8 of fp32's 8 are found" in printed
    seat = records(tmp_path / "site.jsonl")[-1]["seat"]
    assert (seat["count"], seat["entered"]) == (1, 1)
    assert 3.8 < seat["inside"][0]["dwell_s"] < 4

    with serve_command(*serve[1:], cwd=tmp_path) as (process, client):
        client.when("stream0", lambda stream: stream["state"] == "ended")
        stream, metrics = (client.get(path).raise_for_status() for path in paths)
        assert stream.json()["counts"]["delivered"] == FRAMES
        assert 'partita_zone_entries_total{step="seat",stream="stream0"} 1' in metrics.text
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    assert {path.suffix for path in (tmp_path / "recordings/stream0").iterdir()} == {".mp4", ".jsonl"}
