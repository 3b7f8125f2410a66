"""Stopping the command at any moment, even before it has loaded."""

import signal
import subprocess
import sys

import pytest

# The signal comes while typer is being imported, at a place that `interrupt` chooses.
STARTING = """
import os, signal, sys, time

def stop():
    os.kill(os.getpid(), {number})
    time.sleep(0.01)

def plainly():
    stop()

def in_an_extension():
    try:
        stop()
    except KeyboardInterrupt:
        pass
    raise ImportError("initialization failed")

def in_a_finaliser():
    type("Lock", (), {{"__del__": lambda self: stop()}})()
    for _ in range(3000):
        time.sleep(0.01)

def by_a_fault():
    raise ImportError("initialization failed")

signal.signal({number}, signal.{before})
sys.addaudithook(lambda event, details: event == "import" and details[0] == "typer" and {interrupt}())
sys.argv = ["partita", "--help"]
from partita.cli.main import main
main()
"""


def started(interrupt, number=signal.SIGINT, before="SIG_DFL"):
    code = STARTING.format(interrupt=interrupt, number=int(number), before=before)
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("interrupt", "number"),
    [
        ("plainly", signal.SIGINT),
        ("plainly", signal.SIGTERM),
        ("plainly", signal.SIGHUP),
        ("in_an_extension", signal.SIGINT),
        ("in_a_finaliser", signal.SIGINT),
    ],
)
def test_a_signal_during_imports_ends_the_command_quietly(interrupt, number):
    run = started(interrupt, number)
    assert (run.returncode, run.stderr, run.stdout) == (130, "", "")


def test_under_nohup_a_hang_up_is_ignored():
    run = started("plainly", signal.SIGHUP, "SIG_IGN")
    assert (run.returncode, "Usage" in run.stdout) == (0, True)


def test_a_fault_with_no_signal_is_not_hidden():
    assert "initialization failed" in started("by_a_fault").stderr


def test_the_commands_are_declared_without_the_heavy_libraries():
    code = "import sys, partita.cli.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"numpy", "onnx", "av", "networkx"}.isdisjoint(loaded)
