import re
from io import StringIO
from pathlib import Path

import digits
import pytest
from rich.console import Console

ROOT = Path(__file__).parent.parent
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text("utf-8")
]


def test_the_demo_agrees_with_the_clear_model(backend):
    assert digits.demo(backend, 100, Console(file=(shown := StringIO()))) >= 99
    assert float(re.search(r"Accuracy encrypted: ([\d.]+)%", shown.getvalue())[1]) > 93


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_in_the_docs_hold(page):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    assert "assert " in code
    exec(compile(code, str(page), "exec"), {})
