import re
from pathlib import Path

import pytest

from partita.cli.demo.scene import Scene
from partita.cli.demo.show import write_clip

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("page", "words"), [("README.md", "fpga:sim ['stem.0"), ("docs/python.md", "(1, 4, 8, 8)")]
)
def test_the_code_on_a_page_runs_from_top_to_bottom(page, words, tmp_path, monkeypatch, capsys):
    (tmp_path / "cli").symlink_to(ROOT / "cli")
    write_clip(Scene(0), tmp_path / "partita-demo/clip.mp4", 3)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)), {})
    assert words in capsys.readouterr().out
