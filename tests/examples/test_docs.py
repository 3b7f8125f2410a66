import re
import runpy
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


def test_the_table_of_ops_is_up_to_date():
    assert (ROOT / "docs/ops.md").read_text() == runpy.run_path(str(ROOT / "docs/make_ops_table.py"))[
        "page"
    ]()


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
