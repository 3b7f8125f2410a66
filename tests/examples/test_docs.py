import re
from pathlib import Path

import pytest

from partita.cli.demo.scene import Scene
from partita.cli.demo.show import write_clip

ROOT = Path(__file__).parents[2]
CODE = {
    page.name: "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
}
PRINTS = {"README.md": "fpga:sim ['stem.0", "engine.md": "(1, 4, 8, 8)", "planner.md": "fpga:sim ("}


@pytest.mark.parametrize("page", [page for page, code in CODE.items() if code])
def test_the_code_on_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch, capsys):
    (tmp_path / "cli").symlink_to(ROOT / "cli")
    write_clip(Scene(0), tmp_path / "partita-demo/clip.mp4", 3)
    monkeypatch.chdir(tmp_path)
    exec(CODE[page], {})
    if page in PRINTS:
        assert PRINTS[page] in capsys.readouterr().out
