"""Runs each page's examples in order, in an empty folder.

A `python` block is run, unless it has a title, which names a file to write. A `text` block after it is what it prints.
A `console` block has commands after `$`, and what they print. Numbers may differ, and `...` stands for any text.
"""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import generate
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'```(python|console)(?: title="(.*?)")?\n(.*?)```(?:\n\n```text\n(.*?)```)?', re.DOTALL)


def assert_shown(printed, shown):
    def masked(text):
        return re.sub(r"\d[\d,]*(\.\d+)?(e[-+]\d+)?", "0", text)

    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(masked(shown), masked(printed), flags), printed


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_hold(page, slotwise, tmp_path, capsys):
    sys.path.insert(0, str(tmp_path))
    scope = {"__name__": __name__}
    for kind, title, code, shown in BLOCK.findall(page.read_text("utf-8")):
        if title:
            Path(title).write_text(code)
        elif kind == "python":
            exec(compile(code, f"<{page.name}>", "exec"), scope)
            assert_shown(capsys.readouterr().out.replace(f"{tmp_path}/", ""), shown)
        for command, said in re.findall(r"^\$ (.*?)(?: +#.*)?\n((?:[^$\n].*\n)*)", code * (kind == "console"), re.M):
            if command.startswith("slotwise "):
                assert_shown(slotwise(command.removeprefix("slotwise ")), said)
            else:
                subprocess.run(command, shell=True, check=True)


def test_the_pass_reference_and_the_pictures_are_up_to_date():
    stale = [path.name for path, text in generate.render_files().items() if path.read_text("utf-8") != text]
    assert not stale, "Run docs/generate.py."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
