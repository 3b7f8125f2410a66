import runpy
import sys
from pathlib import Path

import pytest

from partita.cli.demo.show import MODEL

PRINTS = {
    "mixed_devices": [
        "[('fpga:sim', ['Conv', 'Relu']), ('bm:emu', ['Softmax']), ('cpu', ['Sin'])]",
        "0.12467",
    ],
    "custom_device": ["{'sin': 'sine', 'abs': 'cpu'}", "it computes only Sin", "0.8414"],
    "what_if": ["cpu: ", "frames/s modelled", "if npu took"],
}


@pytest.mark.parametrize("name", PRINTS)
def test_an_example_prints_what_it_promises(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, str(MODEL)])
    runpy.run_path(str(Path(__file__).parents[2] / f"examples/{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert [words for words in PRINTS[name] if words not in printed] == []
