"""The page, as headless Chromium shows it."""

import base64
import io
import re

import numpy as np
import pytest
from onnx import TensorProto, helper, save
from PIL import Image

import slotwise as sw
from slotwise.explain.grids import draw_grid
from slotwise.fhe.layout import Layout
from slotwise.fhe.packing import Packing
from tests.support.checks import ints
from tests.support.explained import compiled
from tests.support.suites import build
from tests.support.workloads import TENSORS

HOSTILE = "<img src=x onerror=alert(1)><svg onload=alert(2)>&amp;\"'{{ 7 * 7 }}"


@pytest.fixture
def shown(browser, tmp_path):
    """Opens a program's page, which must load nothing else, run nothing and break no rule of its own."""
    page, events = browser.new_page(viewport={"width": 1200, "height": 900}), []
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    for name in ("dialog", "pageerror", "console"):
        page.on(name, events.append)

    def show(program):
        program.save_html(path := tmp_path / "page.html")
        page.goto(path.as_uri())
        assert events == [path.as_uri()] and not page.locator("script, img, iframe, link").count()
        return page

    yield show
    page.close()


def rows(page, table):
    return [row.locator("td").all_inner_texts() for row in page.locator(f"table.{table} tr").all()[1:]]


@pytest.mark.slow
def test_lenet_stays_readable(shown):
    program = build(TENSORS["lenet"](), backend="lattigo")
    page = shown(program)
    assert page.locator("h2").count() == 4 and page.locator("svg.levels rect").count() >= 7
    assert sum(int(row[6] or 0) for row in rows(page, "costs")) == program.stats["rotations"]
    comparison = {name: pair for name, *pair in rows(page, "comparison")}
    assert int(comparison["Rotations"][0]) == program.stats["rotations"] < int(comparison["Rotations"][1])
    cards = page.locator(".layout").all_inner_texts()
    assert 5 <= len(cards) <= 12 and "arg0" in cards[0] and "out0" in cards[-2] and "size witness" in cards[-1]
    assert page.evaluate("document.documentElement.scrollHeight") < 5000 and len(page.content()) < 300_000
    for box in (each.bounding_box() for each in page.locator("svg.grid").all()):
        assert box["width"] == 512 and box["height"] >= 24
    for width in (1200, 400):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    picture = Image.open(io.BytesIO(page.locator(".layout svg").first.screenshot())).convert("RGB")
    assert len(picture.getcolors(1 << 20)) > 100


def test_source_text_and_file_names_are_escaped(shown, tmp_path):
    (path := tmp_path / f"{HOSTILE}.mlir").write_text(
        'func.func @"<b onclick=alert(3)>"(%x: i16 {secret.secret}) -> i16 {\n'
        f"%y = arith.muli %x, %x : i16 // </code></td></style>{HOSTILE}\nreturn %y : i16\n}}"
    )
    page = shown(sw.compile(path))
    assert page.title() == page.locator("h1").inner_text() == f"<b onclick=alert(3)> in {HOSTILE}.mlir: BGV on lattigo"
    assert page.locator(".costs code").inner_text().endswith(f"</code></td></style>{HOSTILE}")
    assert not page.locator("[onclick], [onerror], [onload]").count()


def test_the_names_of_nodes_are_escaped(shown, tmp_path):
    x, y = (helper.make_tensor_value_info(name, TensorProto.INT32, [4]) for name in "xy")
    node = helper.make_node("Mul", "xx", "y", name="</title></svg><img src=x onerror=alert(1)>")
    save(helper.make_model(helper.make_graph([node], "square", [x], [y])), path := tmp_path / "m.onnx")
    page = shown(sw.compile(path, ints(4)))
    assert rows(page, "costs")[0][1] == f"node {node.name!r} (Mul)"
    assert node.name in page.locator("svg.levels rect title").first.text_content()


def test_a_notebook_gets_the_same_report_and_none_of_its_own_page_is_styled(browser, tmp_path):
    (program := compiled()).save_html(tmp_path / "page.html")
    assert program._repr_html_() in (tmp_path / "page.html").read_text()
    (page := browser.new_page()).set_content(f"<h1>Notes</h1>{program._repr_html_()}")
    sizes = [each.evaluate("e => getComputedStyle(e).fontSize") for each in page.locator("h1").all()]
    assert sizes == ["32px", "22px"]


def test_each_cell_has_its_own_element():
    table = np.array([3, 0, -1, 2, 1, 0, -1, -1])
    svg = draw_grid(Packing(Layout.from_table((2, 2), table), 8))
    assert re.findall(r">(\d,\d)<", svg) == ["1,1", "0,0", "1,0", "0,1", "0,0"]
    fills = re.findall(r'<rect .* fill="(.*)"', svg)
    assert [fills.index(fill) for fill in fills] == [table.tolist().index(each) for each in table]
    packing = Packing(Layout.row_major((30, 100)), 2048)
    pictures = [Image.open(io.BytesIO(base64.b64decode(png))) for png in re.findall('base64,(.*)"', draw_grid(packing))]
    colours, held = np.array(pictures).ravel(), packing.index.ravel() >= 0
    assert ((colours == 255) == ~held).all() and (np.diff(colours[held].astype(int)) >= 0).all()


def test_a_large_stored_table_is_drawn_and_not_compiled_again(tmp_path):
    specs = sw.Stored((20_000, 40), "float32", (-1, 1)), sw.Secret(40, "float32", (-1, 1))
    sw.compile(np.matmul, *specs).save_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "so large a stored table" in page and "800,000 of" in page
