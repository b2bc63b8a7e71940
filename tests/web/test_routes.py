"""What the server gives a browser: the page's files, and its answer to other origins."""

import httpx
import pytest

import slotwise as sw
from slotwise.deploy.page.files import list_page_files, parse_origin
from slotwise.runtime.lattigo.binary import find_wasm
from tests.support.deployed import compiled
from tests.support.served import TOKEN, serving

FRIEND, STRANGER = "https://friend.example", "https://stranger.example"


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    options = "--page", "--token", TOKEN, "--allow-origin", "HTTPS://Friend.example:443/"
    with (
        serving(tmp_path_factory.mktemp("page"), *options, backend="lattigo") as (url, _),
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        yield client


def test_the_page_needs_no_token_and_takes_under_5_mb_compressed(http):
    files = list_page_files(compiled("ckks", "lattigo")._bundle)
    answers = {path: http.get(path.removesuffix("index.html")) for path in files}
    assert {path: answer.content for path, answer in answers.items()} == files
    assert sum(answer.num_bytes_downloaded for answer in answers.values()) < 5e6
    assert all("frame-ancestors 'none'" in each.headers["content-security-policy"] for each in answers.values())
    assert answers["client/page.js"].headers["content-type"].startswith("text/javascript")


def test_a_file_is_compressed_only_if_that_is_asked_for_and_is_not_sent_twice(http):
    plain = http.get("client/engine.wasm", headers={"accept-encoding": "identity"})
    assert plain.num_bytes_downloaded == find_wasm().stat().st_size
    assert http.get("client/engine.wasm", headers={"if-none-match": plain.headers["etag"]}).status_code == 304
    assert http.get("client/..%2Ffiles.py").status_code == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 410),
        ({"origin": FRIEND}, 410),
        ({"origin": "http://own.example:8000", "host": "own.example:8000"}, 410),
        ({"origin": "https://own.example", "sec-fetch-site": "same-origin"}, 410),  # through a proxy
        ({"origin": STRANGER}, 403),
        ({"origin": f"{FRIEND}.stranger.example", "sec-fetch-site": "cross-site"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_only_its_own_page_and_the_allowed_origins_may_call(http, headers, status):
    answer = http.post("v1/keys/unknown/run", headers=headers | {"slotwise-token": TOKEN})
    assert (answer.status_code, answer.headers["cache-control"]) == (status, "no-store")
    assert ("access-control-allow-origin" in answer.headers) == (headers.get("origin") == FRIEND)


def test_without_the_options_there_is_no_page_and_no_other_origin(tmp_path):
    with serving(tmp_path) as (url, _), httpx.Client(base_url=url, trust_env=False) as http:
        assert (answer := http.get("/")).status_code == 404 and "--page" in answer.json()["way_out"]
        assert "another origin" in http.post("v1/keys", headers={"origin": FRIEND}).json()["cause"]
        asked = http.options("v1/keys", headers={"origin": FRIEND, "access-control-request-method": "POST"})
        assert "access-control-allow-origin" not in asked.headers


@pytest.mark.parametrize(
    "text",
    ["*", "example.org", "https://*.example.org", "https://a:secret@example.org", "https://a.org/b", "http://a;b"],
)
def test_what_is_no_origin_is_refused(text):
    with pytest.raises(sw.Error, match=r"not a plain address|has no path") as refusal:
        parse_origin(text)
    assert "secret" not in refusal.value.cause


def test_a_static_page_names_its_server_as_text_and_replaces_only_its_own_files(slotwise, tmp_path):
    compiled("ckks", "lattigo").save_bundle("bundle")
    for _ in range(2):
        slotwise("page bundle --server 'https://api.example:8443/a\"><b>' -o site")
    index = (tmp_path / "site/index.html").read_text()
    assert "<b>" not in index and 'connect-src &#39;self&#39; https://api.example:8443"' in index
    assert "did not write" in slotwise("page bundle --server https://api.example -o .", fails=True)


def test_a_page_is_refused_for_another_backend(slotwise):
    compiled("ckks", "seal").save("program")
    for command in "serve program --page", "page program --server https://api.example -o site":
        assert "only programs for the lattigo backend" in slotwise(command, fails=True)
