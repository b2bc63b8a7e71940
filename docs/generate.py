"""Writes the pass reference and the pictures of layouts: `.venv/bin/python docs/generate.py`."""

from __future__ import annotations

import inspect
import re
import sys
from pathlib import Path

import numpy as np
from xdsl.passes import ModulePass

from slotwise.cli.opt import parse_passes
from slotwise.compiler.ir.dialects.syntax import context, parse, to_text
from slotwise.compiler.pipeline import PASSES
from slotwise.explain.grids import draw_grid
from slotwise.fhe.layout import Layout
from slotwise.fhe.packing import Packing

DOCS = Path(__file__).resolve().parent
EXAMPLES = DOCS.parent / "tests" / "compiler" / "passes"
MOST_LINES, LONGEST_LINE = 24, 150
FROM_XDSL = {"cse": "Merges equal ops. This is xDSL's own pass."}
HEAD = """# Passes

<!-- Written by docs/generate.py. Edit a pass's docstring, or its example in tests/compiler/passes. -->

These are the compiler's passes, in the order of the pipeline. [`slotwise opt`](../reference/cli.md#slotwise-opt) runs
any of them on an MLIR file, and [Architecture](architecture.md) says how they fit together.

Each example is also a test. Its types are abbreviated: `vec` is a vector of slots, `ct2` a ciphertext at level 2, and
`pt2` a table of plaintexts at level 2. `...` marks where text is cut.
"""

ROWS, COLUMNS = np.indices((4, 4))
PICTURES = {
    "row_major": Packing(Layout.row_major((3, 3)), 16),
    "diagonals": Packing(Layout.of((4, 4), (COLUMNS - ROWS) % 4 * 4 + ROWS), 16),
    "copies": Packing(Layout.from_table((4,), ((ROWS + COLUMNS) % 4).ravel()), 16),
    "strided": Packing(Layout.of((4,), np.arange(4) * 4), 16),
    "pieces": Packing(Layout.row_major((4, 8)), 16),
}


def find_example(name: str) -> tuple[str, ModulePass, str, str]:
    """Returns the file, the pass, and the IR before and after it.

    Runs that end with the pass come first, then short ones.
    """
    found = []
    for path in sorted(EXAMPLES.glob("*.mlir")):
        for run in re.findall("// RUN: (.*)", text := path.read_text()):
            if name in (names := [each.name for each in parse_passes(run)]):
                found.append((names[-1] != name, len(names), len(text), path, run))
    for *_, path, run in sorted(found):
        module = parse(path.read_text(), str(path))
        for each in parse_passes(run):
            before = to_text(module)
            each.apply(context(), module)
            if each.name == name and to_text(module) != before:
                return path.name, each, before, to_text(module)
    sys.exit(f"No file in {EXAMPLES} shows what {name} does.")


def format_excerpt(text: str) -> str:
    """Returns the IR as a block of Markdown, with its types abbreviated and its middle cut out if it is long."""
    text = re.sub(
        r"!rlwe\.(ciphertext|plaintexts)<level = (\d+)[^>]*>", lambda found: f"{found[1][0]}t{found[2]}", text
    )
    text = re.sub(r" attributes \{.*(?= \{\n)", "", re.sub(r"!slots\.vector<[^>]*>", "vec", text))
    lines = [line[2:] for line in text.splitlines()[1:-1]]
    if len(lines) > MOST_LINES:
        lines = [*lines[: MOST_LINES // 2], "  ...", *lines[-MOST_LINES // 2 :]]
    cut = (line if len(line) <= LONGEST_LINE else f"{line[: LONGEST_LINE - 4]} ..." for line in lines)
    return "```mlir\n{}\n```".format("\n".join(cut))


def format_section(name: str, kind: type[ModulePass]) -> str:
    """Returns a pass's part of the reference: its module's docstring, its options and its example."""
    about = FROM_XDSL.get(name) or inspect.getdoc(sys.modules[kind.__module__])
    fields = re.findall(r"^    (\w+): .+? = (.+?)(?:  # (.*))?$", inspect.getsource(kind), re.MULTILINE)
    options = "".join(f"| `{option}` | `{value}` | {note} |\n" for option, value, note in fields)
    table = options and f"| Option | Default | Notes |\n|---|---|---|\n{options}\n"
    file, used, before, after = find_example(name)
    return (
        f"## `{name}`\n\n{about}\n\n{table}From [`{file}`](../../tests/compiler/passes/{file}):\n\n"
        f"{format_excerpt(before)}\n\nAfter `{used.spec()}`:\n\n{format_excerpt(after)}\n"
    )


def render_files() -> dict[Path, str]:
    """Returns the text of each file that this script writes."""
    pictures = {DOCS / "pictures" / f"{name}.svg": str(draw_grid(packing)) for name, packing in PICTURES.items()}
    passes = "\n".join([HEAD, *map(format_section, PASSES, PASSES.values())])
    return {DOCS / "internals" / "passes.md": passes, **pictures}


if __name__ == "__main__":
    for path, text in render_files().items():
        path.write_text(text, "utf-8")
