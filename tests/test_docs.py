"""Runs each page's examples in order, in an empty folder, and compares what they print with what the page shows.

- A `python` block is run. The `text` block right after it is what it prints, and without one it must print nothing.
- A block with `title="NAME"` is written to the file NAME, and is not run.
- A `console` block has commands after `$`, each followed by what it prints. A `slotwise` command that ends in the
  comment `# refused` must fail, and is followed by its message.
- `slotwise serve` keeps running until the page ends or starts another server. Only its first line is compared.
  It gets a free port, which stands in for the default one wherever the later examples name `http://127.0.0.1:8000`.
- No other block is run: `sh`, `py`, `js`, `html` and so on.

Every figure must be printed exactly as it is shown. Only white space may differ, and `...` stands for any text.
Sizes, counts, bounds on errors and predicted times are the same on every machine, since predictions come from the
shipped table of costs. A decrypted float holds random noise, so an example rounds it to digits that the noise does not
reach, or the page cuts it short, as in `0.78...`. A measured time is shown as `...`.
"""

import doctest
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import generate
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]*)")?\n(.*?)^```$(?:\n\n```text\n(.*?)^```$)?', re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^\$ (.*?)(?: +# (.*))?\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
DEFAULT_URL = "http://127.0.0.1:8000"


def name_page(page):
    return page.relative_to(ROOT).as_posix()


def find_examples(text):
    """Returns the kind, title, code and shown output of each block that is run or written to a file."""
    return [block for block in BLOCK.findall(text) if block[0] in ("python", "console") or block[1]]


def assert_shown(printed, shown):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE | doctest.DONT_ACCEPT_TRUE_FOR_1
    matches = doctest.OutputChecker().check_output(shown, printed, flags)
    assert matches, f"The page shows:\n{shown}\nThe example prints:\n{printed}"


@contextmanager
def serve(command):
    """Runs a `slotwise serve` command on a free port, and yields its URL and the first line that it prints."""
    words = [sys.executable, "-m", *shlex.split(command), "--port", "0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", greeting := server.stdout.readline())
            assert url, f"The server did not start: {command}"
            yield url[0], greeting
        finally:
            server.terminate()


@pytest.fixture
def run_page(slotwise, tmp_path, capsys, monkeypatch):
    """Runs the examples of a page's text."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    running, url = ExitStack(), DEFAULT_URL

    def run_command(command, comment):
        nonlocal url
        if command.startswith("slotwise serve "):
            running.close()
            url, greeting = running.enter_context(serve(command))
            return greeting
        if command.startswith("slotwise "):
            return slotwise(command.removeprefix("slotwise "), fails=comment == "refused")
        return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout

    def check(printed, shown):
        assert_shown(printed.replace(f"{tmp_path}/", "").replace(url, DEFAULT_URL), shown)

    def run(text, name="page"):
        scope = {"__name__": __name__}
        for kind, title, code, shown in find_examples(text):
            if title:
                Path(title).write_text(code, "utf-8")
            elif kind == "python":
                exec(compile(code.replace(DEFAULT_URL, url), f"<{name}>", "exec"), scope)
                check(capsys.readouterr().out, shown)
            else:
                for command, comment, said in COMMAND.findall(code):
                    check(run_command(command.replace(DEFAULT_URL, url), comment), said)

    with running:
        yield run
    for file in tmp_path.glob("*.py"):  # another page may have a module of the same name
        sys.modules.pop(file.stem, None)


@pytest.mark.parametrize("page", [page for page in PAGES if find_examples(page.read_text("utf-8"))], ids=name_page)
def test_the_examples_hold(page, run_page):
    run_page(page.read_text("utf-8"), page.name)


PRINTS_A_FIGURE = '```python\nprint("keys: 4.94 MB")\n```\n\n```text\n{}\n```\n'
ECHOES_A_FIGURE = '```console\n$ echo "keys: 4.94 MB"\n{}\n```\n'


@pytest.mark.parametrize("page", [PRINTS_A_FIGURE, ECHOES_A_FIGURE], ids=["python", "console"])
def test_a_wrong_figure_fails(page, run_page):
    for right in ("keys: 4.94 MB", "keys:   4.9... MB", "keys: ..."):
        run_page(page.format(right))
    for wrong in ("keys: 4.95 MB", "keys: 4.9 MB", "keys: 14.94 MB", "keys: 4.8... MB", "... 94 MB", ""):
        with pytest.raises(AssertionError, match="The page shows"):
            run_page(page.format(wrong))


def test_the_pass_reference_and_the_pictures_are_up_to_date():
    stale = [path.name for path, text in generate.render_files().items() if path.read_text("utf-8") != text]
    assert not stale, "Run docs/generate.py."


def read_sections(page):
    """Returns the prose under each heading, with that of its subheadings, by the heading's anchor."""
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    sections = {}
    for heading in re.finditer(r"^(#+) (.*)", prose, re.MULTILINE):
        anchor = re.sub(r"[^\w -]", "", heading[2].lower()).replace(" ", "-")
        text = re.split(rf"\n#{{1,{len(heading[1])}}} ", prose[heading.start() :])[0]
        sections.setdefault(anchor, text)
    return sections


@pytest.mark.parametrize("page", PAGES, ids=name_page)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in read_sections(target)):
            broken.append(f"{file}#{anchor}".rstrip("#"))
    assert not broken


def find_figures(text):
    return set(re.findall(r"\d+(?:[.,]\d+)*", text))


def test_the_headline_figures_are_those_that_were_measured():
    """Each line of the README's section on speed links to the part of the measurements that has all of its figures."""
    measured = read_sections(ROOT / "docs/reference/performance.md")
    lines = [line for line in read_sections(ROOT / "README.md")["speed"].splitlines() if find_figures(line)]
    assert lines
    for line in lines:
        sources = "".join(measured[anchor] for anchor in re.findall(r"performance\.md#([\w-]+)", line))
        assert find_figures(line) <= find_figures(sources), line
