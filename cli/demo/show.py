"""The demo: make a clip, run the detector on three devices, and score it against the known boxes."""

import contextlib
import json
from pathlib import Path

import partita
from partita.cli.console import console, say
from partita.cli.demo.scene import FPS, LABELS, Scene
from partita.cli.reports.plan import print_plan
from partita.cli.reports.run import run_with_progress
from partita.devices.bm import toolchain
from partita.support.files import write_whole, writing, written_whole
from partita.video.pipeline.flow import Flow
from partita.video.pipeline.job import Job
from partita.video.pipeline.local import LocalRun
from partita.video.settings import Settings
from partita.video.sinks.encode import Encoder
from partita.video.sinks.outputs import Destination
from partita.video.tasks.boxes import iou
from partita.video.tasks.task import Record
from partita.viewer import graphviz
from partita.viewer.run_record import run_record

MODEL = Path(__file__).with_name("detector.onnx")
FRAMES = 60
SEED = 7
_MATCH_IOU = 0.5


def run_demo(folder: Path) -> None:
    scene, clip = Scene(SEED), folder / "clip.mp4"
    write_clip(scene, clip, FRAMES)
    if problem := toolchain.problem():
        bm = "bm:emu"
        say(f"BM runs as bm:emu, on the host. {problem}\n")
    else:
        bm = "bm:sim"
        say("BM runs as bm:sim, through Sophgo's compiler and runtime on their simulator.\n")

    job = Job(partita.load(MODEL), [clip], Settings(labels=LABELS), Flow())
    # So small a model gains nothing from a cut, so pins make one. The CPU gets what both refuse.
    pins = {"stem.*": "fpga:sim", "context.*": bm, "up.*": "fpga:sim", "boxes.cells": "cpu"}
    plan = partita.partition(job.graph, ["fpga:sim", bm], objective="priority", pin=pins)
    print_plan(console(stderr=False), plan)
    say("")

    records: list[Record] = []
    places = [Destination(folder / "annotated.mp4", 0), Destination(folder / "detections.jsonl")]
    with run_record(folder / "run.html" if graphviz.is_installed() else None) as report:
        results = LocalRun.of(job, plan, report.add)
        summary = run_with_progress(results, places, lambda result: records.append(result.record))
        if summary.interrupted:
            raise KeyboardInterrupt
        report.finish(results.engine.plan, summary.fps)
    found, known = sum(count_found(scene, record) for record in records), FRAMES * len(scene.shapes)
    reported = sum(len(record["detections"]) for record in records)
    facts = {
        "recall": found / known,
        "precision": found / max(1, reported),
        "frames": summary.frames,
        "devices": list(results.engine.plan.devices),
        "modelled_fps": results.engine.plan.predicted_fps,
        "measured_fps_with_simulators": summary.fps,
    }
    write_whole(folder / "summary.json", json.dumps(facts, indent=2) + "\n")
    console(stderr=False).print(
        f"\nRecall {found / known:.1%}: {found} of the clip's {known} boxes found, {reported - found} false.",
        style="bold",
    )
    say(f"Watch {places[0].path}. Beside it are clip.mp4, detections.jsonl and summary.json.")
    if report.page:
        say(f"Open {report.page} to explore the plan and the run.")
    else:
        say(f"The demo can also draw its plan and its run. {graphviz.HOW_TO_INSTALL}")


def write_clip(scene: Scene, path: Path, frames: int) -> None:
    with written_whole(path) as scratch, writing(path), contextlib.closing(Encoder(scratch, FPS)) as encoder:
        for index in range(frames):
            encoder.write(scene.draw(index), index / FPS)


def count_found(scene: Scene, record: Record) -> int:
    """How many of a frame's shapes have a box of their class on them. A box counts once."""
    spare = list(record["detections"])
    for shape in scene.shapes:
        for item in spare:
            if (
                item["class"] == shape.label
                and iou(shape.box(record["frame"]), [item["box"]])[0] > _MATCH_IOU
            ):
                spare.remove(item)
                break
    return len(record["detections"]) - len(spare)
