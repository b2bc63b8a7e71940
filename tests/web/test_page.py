"""The page of `slotwise serve --page`, in headless Chromium against a real server.

With SLOTWISE_SCREENSHOTS set to a folder, each test leaves a picture there at a desktop's width and at a phone's.
"""

import http.server
import os
import re
import struct
import threading
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import digits
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from sklearn import compose, datasets, linear_model, pipeline, preprocessing

import slotwise as sw
from slotwise.base.formatting import format_bytes
from slotwise.deploy.batches import split_rows
from slotwise.deploy.format import messages
from slotwise.deploy.format.envelope import Kind, open_envelope
from slotwise.deploy.vectors import pack_arguments
from tests.support.served import TOKEN, connect_saved, serving
from tests.web.programs import IRIS, SPECIES, compile_program, fit_people_forest, read_guide
from tests.web.wiretap import tapping

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=alert(1)>&amp;\"'{{ 7 * 7 }}"
PHONE = {"width": 360, "height": 740}
READ_SECRET_KEY = """() => new Promise((resolve) => {
  indexedDB.open("slotwise").onsuccess = ({ target }) => {
    const store = target.result.transaction("keys").objectStore("keys");
    const [names, values] = [store.getAllKeys(), store.getAll()];
    values.onsuccess = () => resolve([...values.result[names.result.findIndex((n) => n.endsWith("secret key"))] ?? []]);
  };
})"""

expect.set_options(timeout=120_000)


@pytest.fixture
def page(browser):
    """A page that must throw nothing, open no dialog and break no rule of its own."""
    with browser.new_context(viewport={"width": 1100, "height": 800}) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(120_000)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
        assert not faults


def look(page, name):
    """Checks that nothing is wider than the screen."""
    for label, size in {"phone": PHONE, "desktop": page.viewport_size}.items():
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        if folder := os.environ.get("SLOTWISE_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{label}.png"), full_page=True)


def press(page, button="Encrypt and ask"):
    """Returns the result or the refusal, whichever the page shows."""
    page.get_by_role("button", name=button).click()
    return page.locator("#result:visible, #refusal:visible").inner_text()


def fill(page, row):
    for name, value in row.items():
        field = page.locator("#call .field", has_text=name).locator("input, select")
        if field.evaluate("field => field.tagName") == "SELECT":
            field.select_option(label="(missing)" if pd.isna(value) else str(value))
        else:
            field.fill("" if pd.isna(value) else str(value))


def drop(page, text, form="#call"):
    script = "text => { const files = new DataTransfer(); files.items.add(new File([text], 'rows.csv')); return files }"
    page.dispatch_event(f"{form} fieldset", "drop", {"dataTransfer": page.evaluate_handle(script, text)})


def read_table(page):
    return [row.locator("th, td").all_inner_texts() for row in page.locator("#result tr").all()]


def keep_keys(page):
    page.get_by_label("Keep my keys").check()
    expect(page.get_by_label("Keep my keys")).to_be_enabled()


@cache
def digits_network():
    images, labels = (data := datasets.load_digits()).images, data.target
    scores, image = digits.train(images[:1400], labels[:1400]), sw.Secret((8, 8), "float64", (0, digits.BRIGHTEST))
    return sw.compile(scores, image, samples=[[each] for each in images[:1400]]), scores, images[1400:], labels[1400:]


def test_a_forest_classifies_a_row_and_only_ciphertexts_leave_the_browser(page, tmp_path):
    (model, table), (program, _) = fit_people_forest(), compile_program("forest")
    rows = table.dropna().groupby(model.predict(table.dropna())).head(1).assign(**{"net pay": [31415.5, 27182.25]})
    with serving(tmp_path, "--page", program=program) as (url, _), tapping(url) as tap:
        page.goto(tap.url)
        keep_keys(page)
        assert sum(map(len, tap.downloads)) < 5e6
        key_bytes = len(program.client().evaluation_keys())
        assert f"also sends {format_bytes(key_bytes)} of keys" in page.inner_text("#traffic")
        assert page.locator("select").first.locator("option").all_inner_texts() == sorted(set(table.job))
        look(page, "forest-empty")
        for row, label in zip(rows.to_dict("records"), labels := model.predict(rows), strict=True):
            fill(page, row)
            assert press(page).split() == ["The", "answer", label]
        assert len(set(labels)) == 2
        look(page, "forest")
        (tmp_path / "key").write_bytes(key := bytes(page.evaluate(READ_SECRET_KEY)))
        requests, everything = tap.list_requests(), b"".join(tap.uploads)

    # Nothing but the two kinds of message has a body, and no address or header has room for more.
    keys, *calls = sorted((each for each in requests if each.body), key=lambda each: each.target)
    routes = r"/|/client/(page\.css|page\.js|slotwise\.js|worker\.js|engine\.wasm)|/v1/(bundle|keys|keys/[\w-]{32}/run)"
    assert all(re.fullmatch(routes, each.target) and len(str(each.headers)) < 1000 for each in requests)
    assert format_bytes(sum(len(each.body) for each in requests)) + " have left" in page.inner_text("#traffic")
    secret, credential = open_envelope(key, Kind.SECRET_KEY).parts
    assert not any(bytes(piece) in everything for piece in (secret[:16], secret[1000:1016], secret[-16:], credential))
    for pay in rows["net pay"]:
        assert not any(form in everything for form in (str(pay).encode(), struct.pack("<d", pay)))

    # Each message is just what it should be, and the key that stayed in the browser opens the ciphertexts to the row.
    bundle, client = program._bundle, program.client(tmp_path / "key")
    with client._borrow_client() as library:
        fingerprint = open_envelope(keys.body, Kind.EVALUATION_KEYS).key
        open_envelope(keys.body, Kind.EVALUATION_KEYS).require_sizes(library.sizes.keys)
        opened = (messages.open_call(bundle, fingerprint, each.body) for each in calls)
        inputs = [messages.CallReader(bundle, library.sizes).read(fingerprint, each).inputs for each in opened]
        sent = [np.array(library.decrypt(each, bundle.spec.inputs).items).tolist() for each in inputs]
    batches = (split_rows(bundle.signature, {0: rows[at : at + 1]})[0] for at in range(2))
    assert sorted(sent) == sorted(np.array([*pack_arguments(bundle, each.arrays)]).tolist() for each in batches)


def test_the_digits_network_reads_an_image_and_refuses_a_pixel_out_of_range(page, tmp_path):
    program, scores, images, labels = digits_network()
    with serving(tmp_path, "--page", program=program) as (url, _), tapping(url) as tap:
        page.goto(tap.url)
        pixels = page.locator("#call .grid input")
        expect(pixels).to_have_count(64)
        for pixel, value in zip(pixels.all(), [17, *images[0].flat[1:]], strict=True):
            pixel.fill(f"{value:g}")
        refusal = press(page)
        assert "image holds 17, outside the range 0 to 16" in refusal and "None of this data has left" in refusal
        assert not any(each.body for each in tap.list_requests())
        look(page, "digits-refused")
        pixels.first.fill("0")
        for at in range(2):
            press(page)
            shown = np.array([float(value) for _, value in read_table(page)[1:]])
            assert shown.argmax() == labels[at] and np.abs(shown - scores(images[at])).max() < 2e-3
            assert f"The largest is [{labels[at]}]" in page.inner_text("#result")
            look(page, f"digits-{at}")
            drop(page, pd.DataFrame(images[1]).to_csv(header=False, index=False))


def test_a_file_of_rows_gives_probabilities_by_class_and_a_refusal_names_its_line(page, tmp_path):
    program, (rows,) = compile_program("logistic")
    with serving(tmp_path, "--page", program=program) as (url, _):
        page.goto(url)
        fill(page, rows.iloc[0].to_dict() | {"sepal width (cm)": 40})
        assert "column 'sepal width (cm)' holds 40, outside the range" in press(page)
        look(page, "logistic-refused")
        drop(page, "Flowers\n\n" + rows.iloc[:, ::-1].to_csv(sep=";", decimal=","))
        press(page)
        header, *shown = read_table(page)
        assert header == ["Line", *IRIS.target_names]
        assert "Read 5 rows of rows.csv, from line 4 to line 8." in page.inner_text("#result")
        np.testing.assert_allclose(np.array(shown, float), np.c_[4:9, program.simulate(rows)], atol=2e-3)
        look(page, "logistic-file")
        with page.expect_download() as download:
            page.get_by_role("button", name="Save as CSV").click()
        np.testing.assert_allclose(pd.read_csv(download.value.path()), np.array(shown, float), atol=1e-4)
        drop(page, rows.assign(**{"petal width (cm)": [1, 1, -50, 1, 1]}).to_csv(index=False))
        assert "in line 4, column 'petal width (cm)' holds -50" in press(page)


def test_names_from_a_model_stay_text(page, tmp_path):
    table = pd.DataFrame({HOSTILE: IRIS.data.iloc[:, 2], "__proto__": np.where(IRIS.target > 1, HOSTILE + "!", "b")})
    steps = compose.make_column_transformer((preprocessing.OneHotEncoder(), ["__proto__"]), remainder="passthrough")
    model = pipeline.make_pipeline(steps, linear_model.LogisticRegression())
    model.fit(table, [f"={HOSTILE}{each}" for each in SPECIES])
    with serving(tmp_path, "--page", program=sw.compile(model.predict_proba, samples=table)) as (url, _):
        page.goto(url)
        page.locator("#call .field input").fill("900")
        page.locator("#call select").select_option(label=HOSTILE + "!")
        assert HOSTILE in press(page) and page.inner_text("#call .field").startswith(HOSTILE)
        page.locator("#call .field input").fill("5,5")
        press(page)
        assert [name for name, _ in read_table(page)[1:]] == [*model.classes_]
        assert not page.locator("main img").count()
        look(page, "hostile")
        with page.expect_download() as download:
            page.get_by_role("button", name="Save as CSV").click()
        assert [*pd.read_csv(download.value.path())][1:] == [f"'{each}" for each in model.classes_]


def test_kept_keys_are_not_made_or_sent_again_until_they_are_forgotten(page, tmp_path):
    program, (rows,) = compile_program("logistic")
    with serving(tmp_path, "--page", "--token", TOKEN, program=program) as (url, _), tapping(url) as tap:
        page.goto(tap.url)
        page.get_by_label("token").fill("a guess")
        assert "token is missing or wrong" in press(page, "Connect")
        look(page, "token")
        for visit, uploads in enumerate([1, 1, 2]):
            page.goto("about:blank")
            page.goto(f"{tap.url}/#token={TOKEN}")
            expect(page.locator("#call")).to_be_visible()
            assert page.url == f"{tap.url}/"
            page.get_by_label("Keep my keys").set_checked(visit < 2)
            fill(page, rows.iloc[0].to_dict())
            assert "setosa" in press(page)
            assert sum(each.target == "/v1/keys" for each in tap.list_requests()) == uploads
        assert page.evaluate(READ_SECRET_KEY) == []


def test_a_public_argument_is_marked(page, tmp_path):
    specs = sw.Secret((), "int64", (0, 2**54)), sw.Public((), "int64", (0, 9))
    program = sw.compile(lambda pay, bonus: (pay + bonus, pay * 2), *specs)
    with serving(tmp_path, "--page", program=program) as (url, _):
        page.goto(url)
        fill(page, {"pay": 2**53 + 1, "bonus": 2})
        assert press(page).split() == ["The", "answer", "Result", "1", f"{2**53 + 3}", "Result", "2", f"{2**54 + 2}"]
        assert page.locator("fieldset", has_text="Not encrypted").locator(".field").inner_text().startswith("bonus")
        look(page, "public")


def test_an_owner_keeps_a_total_and_an_invited_party_adds_to_it(page, tmp_path):
    program, _ = compile_program("state")
    with serving(tmp_path, "--page", "--data", "data", program=program) as (url, _):
        page.goto(url)
        expect(page.locator("#store")).to_be_visible()
        drop(page, "1,2,3", "#store")
        assert "Stored" in press(page, "Encrypt and store")
        page.reload()
        expect(page.locator("#call")).to_be_visible()
        drop(page, "4,4,4")
        press(page)
        assert read_table(page)[1:] == [["[0]", "5"], ["[1]", "6"], ["[2]", "7"]]
        look(page, "owner")
        (tmp_path / "key").write_bytes(bytes(page.evaluate(READ_SECRET_KEY)))
        with connect_saved(url, tmp_path / "key") as owner, page.context.browser.new_context() as other:
            (party := other.new_page()).goto(f"{url}/#token={owner.invite()}")
            expect(party.locator("#invited")).to_be_visible()
            drop(party, "0,0,9")
            assert "counted" in press(party)
            look(party, "party")
            assert owner.state().tolist() == [5, 6, 16]
        press(page, "Show the current value")
        assert read_table(page)[-1] == ["[2]", "16"]
        assert "keeps nothing for you" in press(page, "Delete")
        assert page.evaluate(READ_SECRET_KEY) == []


def test_an_update_whose_answer_is_lost_is_sent_again_and_counts_once(page, tmp_path):
    with serving(tmp_path, "--page", "--data", "data", program=compile_program("state")[0]) as (url, _):
        page.goto(url)
        drop(page, "1,2,3", "#store")
        press(page, "Encrypt and store")
        # The server gets the call, and the page gets a proxy's error in place of the answer.
        proxy, fault = page.context.new_cdp_session(page), {"responseCode": 500, "body": ""}
        proxy.on(
            "Fetch.requestPaused",
            lambda paused: proxy.send("Fetch.fulfillRequest", fault | {"requestId": paused["requestId"]}),
        )
        proxy.send("Fetch.enable", {"patterns": [{"urlPattern": "*/run", "requestStage": "Response"}]})
        drop(page, "4,4,4")
        refusal = press(page)
        assert "may have been counted, or not" in refusal and "None of this data" not in refusal
        look(page, "unconfirmed")
        proxy.send("Fetch.disable")
        for button in "Send it again", "Show the current value":
            press(page, button)
            assert [value for _, value in read_table(page)[1:]] == ["5", "6", "7"]


def test_a_tab_uses_the_key_that_another_has_kept_since(page, tmp_path):
    with serving(tmp_path, "--page", "--data", "data", program=compile_program("state")[0]) as (url, _):
        for tab in page, (other := page.context.new_page()):
            tab.goto(url)
            drop(tab, "1,2,3", "#store")
        assert 'press "Encrypt and store"' in press(page, "Show the current value")
        press(other, "Encrypt and store")
        press(page, "Delete")
        assert page.evaluate(READ_SECRET_KEY) == []
        assert "Stored" in press(other, "Encrypt and store")
        press(page, "Show the current value")
        assert [value for _, value in read_table(page)[1:]] == ["1", "2", "3"]


def test_the_keyboard_keeps_its_place_and_an_answer_goes_with_its_data(page, tmp_path):
    with serving(tmp_path, "--page", program=compile_program("votes")[0]) as (url, _):
        page.goto(url)
        expect(page.locator("#call")).to_be_visible()
        for value in IRIS.data.iloc[0]:
            page.keyboard.press("Tab")
            page.keyboard.type(str(value))
        page.keyboard.press("Enter")
        expect(page.locator("#result")).to_contain_text("setosa")
        expect(page.locator("#call .field input").last).to_be_focused()
        page.keyboard.type("5")
        expect(page.locator("#result")).to_be_hidden()


@contextmanager
def hosting(folder):
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{host.server_port}"
        host.shutdown()


@pytest.mark.parametrize(
    ("served", "is_allowed", "shown"),
    [
        ("logistic", True, "setosa"),
        ("logistic", False, "--allow-origin"),
        ("votes", True, "the server has the program"),
    ],
)
def test_a_page_on_another_host_needs_its_origin_allowed_and_its_own_program(
    page, slotwise, tmp_path, served, is_allowed, shown
):
    program, (rows,) = compile_program("logistic")
    program.save_bundle("bundle")
    with hosting(tmp_path / "site") as origin:
        options = ["--token", TOKEN, "--allow-origin", origin if is_allowed else "https://example.org"]
        with serving(tmp_path, *options, program=compile_program(served)[0]) as (url, _):
            slotwise(f"page bundle --server {url} -o site")
            page.goto(f"{origin}/#token={TOKEN}")
            if shown == "setosa":
                fill(page, rows.iloc[0].to_dict())
                press(page)
            expect(page.locator("#outcome")).to_contain_text(shown)


def test_the_guides_own_page_shows_a_probability(page, slotwise, tmp_path):
    program, _ = compile_program("logistic")
    with hosting(tmp_path / "site") as origin, serving(tmp_path, "--allow-origin", origin, program=program) as (url, _):
        slotwise(f"page program --server {url} -o site")
        (tmp_path / "site/mine.html").write_text(read_guide("html", url))
        page.goto(f"{origin}/mine.html")
        expect(page.locator("output")).to_have_text("setosa: 0.98")
