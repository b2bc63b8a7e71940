"""`slotwise serve --data`: what clients and their parties can do, and what outlives the server."""

import pickle
import re
import resource
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx
import numpy as np
import pytest

import slotwise as sw
from slotwise.deploy.client import describe_key, read_credential
from slotwise.deploy.format import messages
from slotwise.deploy.protocol import CREDENTIAL_HEADER, compute_digest
from tests.support.kept import QUERY, TABLE, compile_search, compile_shared_total
from tests.support.served import (
    TOKEN,
    connect_saved,
    health,
    is_right,
    serving,
    spell_request,
    stall,
    wait_until,
)


@pytest.fixture(scope="module")
def totals(tmp_path_factory):
    """Yields the URL, the process and the folder of a server with a token and two workers."""
    folder = tmp_path_factory.mktemp("totals")
    with serving(folder, "--data", "data", "--token", TOKEN, "--workers", 2, program=compile_shared_total()) as running:
        yield *running, folder / "data"


@pytest.fixture
def owner(totals, tmp_path):
    remote = connect_saved(totals[0], tmp_path / "key", token=TOKEN)
    remote.store([1, 2, 3])
    return remote


def find_home(data, remote):
    return data / "slotwise-clients" / compute_digest(read_credential(remote.client))


def list_files(folder):
    return sorted(path.name.partition("-")[0] for path in folder.iterdir())


def test_a_request_that_is_sent_again_counts_once_even_after_a_new_store(owner):
    first, reset = owner.client.encrypt([1, 1, 1]), owner.client.encrypt(total=[0, 0, 0])
    assert owner.run(first) == owner.run(first)
    assert owner([2, 2, 2]).tolist() == owner.state().tolist() == [4, 5, 6]
    owner.store(reset)
    owner([5, 5, 5])
    owner.run(first)
    with pytest.warns(UserWarning, match="stored before, and counts once"):
        owner.store(reset)
    assert owner.state().tolist() == [5, 5, 5]
    for _ in range(16):
        owner([0, 0, 1])
    with pytest.raises(sw.Error, match="counted already"):
        owner.run(first)
    assert owner.state().tolist() == [5, 5, 21]


def test_a_connection_is_not_pickled(owner):
    with pytest.raises(sw.Error, match="a connection cannot be pickled"):
        pickle.dumps(owner)


def test_parties_add_to_a_state_at_once_until_their_invitation_ends(totals, owner):
    url, token, other = totals[0], owner.invite(), owner.invite()
    parties = [sw.connect(url, token) for _ in range(3)]
    request = parties[0].encryptor(owner.client.public_key()).encrypt([9, 0, 0])
    with ThreadPoolExecutor(6) as pool:
        resent = pool.map(lambda party: party.run(request), parties * 2)
        assert [*pool.map(lambda party: party(x=[0, 1, 2]), parties * 4)] == [None] * 12 and {*resent} == {b""}
    assert owner.state().tolist() == [10, 14, 27]
    with pytest.raises(sw.Error, match="the server keeps arg0"):
        parties[0].run(parties[0].encryptor(owner.client.public_key()).encrypt(total=[0, 0, 0]))
    with pytest.raises(sw.Error, match="invitation is cut short"):
        sw.connect(url, token[:-1])
    owner.revoke(token)
    for refused in (lambda: parties[0]([1, 1, 1]), lambda: sw.connect(url, token)):
        with pytest.raises(sw.Error, match="invitation has been ended"):
            refused()
    sw.connect(url, other)([1, 0, 0])
    owner.revoke()
    with pytest.raises(sw.Error, match="invitation has been ended"):
        sw.connect(url, other)
    assert owner.state().tolist() == [11, 14, 27]


def test_an_invitation_allows_nothing_else_and_vouches_for_the_public_key(totals, owner):
    url, _, data = totals
    party = sw.connect(url, token := owner.invite())
    for refused in (party.state, party.delete, party.invite, party.revoke, party.store, lambda: party.client):
        with pytest.raises(sw.Error, match="only make calls"):
            refused()
    headers = {"authorization": f"Bearer {token}", CREDENTIAL_HEADER: read_credential(owner.client).hex()}
    routes = "POST keys, POST keys/a/run, PUT client/keys, POST client/values, POST client/run, GET client/state"
    with httpx.Client(base_url=f"{url}/v1/", headers=headers, trust_env=False) as http:
        for route in [*routes.split(", "), f"PUT client/invitations/{'0' * 32}", "DELETE client", "GET client/room"]:
            assert http.request(*route.split()).status_code == 403, route
    next(find_home(data, owner).glob("public-*")).write_bytes(compile_shared_total().client().public_key())
    with pytest.raises(sw.Error, match="another public key"):
        sw.connect(url, token)


def test_a_fingerprint_gives_no_access_and_takes_no_place(totals, tmp_path):
    url, _, data = totals
    ours, theirs = connect_saved(url, tmp_path / "key", token=TOKEN), {CREDENTIAL_HEADER: "ab" * 32}
    with httpx.Client(base_url=f"{url}/v1/", headers={"authorization": f"Bearer {TOKEN}"}, trust_env=False) as http:
        assert http.put("client/keys", content=ours.client.evaluation_keys(), headers=theirs).status_code == 204
        ours.store(total=[7, 7, 7])
        assert "has not been stored" in http.get("client/state", headers=theirs).text
        assert http.get("client/state").status_code == 401
        assert http.get("client/state", headers={CREDENTIAL_HEADER: "../x"}).status_code == 400
        assert http.delete("client", headers=theirs).status_code == 204
    assert ours.state().tolist() == [7, 7, 7]
    credential = read_credential(ours.client)
    for path in [data, *data.rglob("*")]:
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077
        assert path.is_dir() or not any(each in path.read_bytes() for each in (credential, credential.hex().encode()))


def test_close_frees_memory_and_delete_removes_all(totals, owner):
    url, _, data = totals
    owner([1, 1, 1])
    token, clients = owner.invite(), health(url)["clients"]
    owner.close()
    assert health(url)["clients"] == clients - 1
    sw.connect(url, token)([1, 1, 1])
    assert owner.state().tolist() == [3, 4, 5]
    owner.delete()
    for refused in (owner.state, lambda: owner([1, 1, 1]), lambda: sw.connect(url, token)):
        with pytest.raises(sw.Error, match=r"has not been stored|invitation has been ended"):
            refused()
    assert not find_home(data, owner).exists() and health(url)["clients"] == clients - 1


def test_store_says_what_it_takes_and_warns_of_a_key_that_is_not_saved(totals):
    remote = sw.connect(totals[0], TOKEN)
    for arguments, named, refusal in [
        ((), {}, "keeps 1 argument, but is given 0"),
        ((), {"x": [1, 1, 1]}, "comes with each call"),
        ((), {"y": [1, 1, 1]}, "y is not an argument"),
        (([1, 1, 21],), {}, "outside"),
        ((b"junk",), {}, "not a request"),
        ((remote.client._key.seal(),), {}, "Keep it to yourself"),
        ((remote.client.encrypt(x=[1, 1, 1]),), {}, "comes with each call"),
    ]:
        with pytest.raises(sw.Error, match=refusal):
            remote.store(*arguments, **named)
    with pytest.warns(UserWarning, match="secret key is not saved"):
        remote.store([0, 0, 0])
    with pytest.raises(sw.Error, match="store those"):
        remote([0, 0, 0], [1, 1, 1])


def test_a_full_disk_refuses_an_update_and_keeps_the_old_state(totals, owner):
    """No file of the server's can grow beyond 4 KB, which the kernel enforces as it does a full disk."""
    url, server, data = totals
    party, request, limits = sw.connect(url, owner.invite()), owner.client.encrypt([1, 1, 1]), resource.RLIMIT_FSIZE
    before = server.rlimit(limits)
    server.rlimit(limits, (4096, before[1]))
    try:
        for change in (lambda: owner.run(request), lambda: party([1, 1, 1]), lambda: owner.store([0, 0, 0])):
            with pytest.raises(sw.Error, match=r"(?s)cannot write to its data folder.*Nothing has changed"):
                change()
        assert owner.state().tolist() == [1, 2, 3] and not list_files(data / "slotwise-drafts")
    finally:
        server.rlimit(limits, before)
    assert owner.client.decrypt(owner.run(request)).tolist() == [2, 3, 4]


def test_an_update_without_an_answer_says_how_to_send_it_again(totals, owner, tmp_path):
    url, server, _ = totals
    impatient = connect_saved(url, tmp_path / "key", token=TOKEN, timeout=0.5)
    server.suspend()
    try:
        with pytest.raises(sw.Error, match=r"(?s)may have been counted.*remote.run\(error.request\)") as refusal:
            impatient([1, 1, 1])
    finally:
        server.resume()
    owner.run(refusal.value.request)
    assert owner.state().tolist() == [2, 3, 4]


def test_50_stalled_uploads_and_calls_of_a_client_block_not_even_that_client(totals, owner):
    url, _, data = totals
    headers = {"authorization": f"Bearer {TOKEN}", CREDENTIAL_HEADER: read_credential(owner.client).hex()}
    request = owner.client.encrypt(total=[9, 9, 9])
    call = messages.seal_call(owner._bundle, describe_key(owner.client)[0], messages.Call([request], []))
    with ExitStack() as peers:
        for route, body in [("client/values", request), ("client/run", call)] * 25:
            peers.enter_context(stall(url, spell_request(route, body, -1, headers=headers)))
        assert owner([1, 1, 1]).tolist() == [2, 3, 4]
    wait_until(lambda: not list_files(data / "slotwise-drafts"))
    assert owner.state().tolist() == [2, 3, 4]


def test_the_command_line_has_the_same_steps(totals, slotwise, monkeypatch):
    url, server, data = totals
    monkeypatch.setenv("SLOTWISE_TOKEN", TOKEN)
    np.save("x.npy", [1, 2, 3])
    assert "new secret key" in slotwise(f"store {url} --key key --inputs x.npy", errors=True)
    assert slotwise(f"call {url} --key key --inputs x.npy") == "out0 = [2 4 6]\n"
    assert "--key" in slotwise(f"call {url} --inputs x.npy", fails=True)
    token = slotwise(f"invite {url} --key key").strip()
    assert slotwise(f"call {url} --token {token} --inputs x.npy") == ""
    slotwise(f"invite {url} --key key --revoke {token}")
    assert "has been ended" in slotwise(f"call {url} --token {token} --inputs x.npy", fails=True)
    for worker in server.children():
        worker.suspend()
    refusal = slotwise(f"call {url} --key key --inputs x.npy --timeout 0.5", fails=True)
    for worker in server.children():
        worker.resume()
    again = re.search(r"(?s)may have been counted.*(--request \S+),", refusal)[1]
    assert slotwise(f"call {url} --key key {again}") == slotwise(f"state {url} --key key") == "out0 = [ 4  8 12]\n"
    slotwise(f"encrypt {data.parent}/program --key key --only total --inputs x.npy -o first")
    assert "Keep it to yourself" in slotwise(f"store {url} --key key --request key", fails=True)
    slotwise(f"store {url} --key key --request first")
    assert slotwise(f"state {url} --key key") == "out0 = [1 2 3]\n"
    slotwise(f"delete {url} --key key")
    assert "has not been stored" in slotwise(f"state {url} --key key", fails=True)


def test_a_table_outlives_a_restart_and_its_leftovers(tmp_path):
    data, key, program = tmp_path / "data", tmp_path / "key", compile_search("lattigo")
    np.save(tmp_path / "table.npy", TABLE)
    with serving(tmp_path, "--data", data, program=program) as (url, _):
        remote = connect_saved(url, key)
        remote.store(table=TABLE * 0)
        remote(QUERY)
        remote.store(np.load(tmp_path / "table.npy", mmap_mode="r"))
        assert (remote(QUERY) == TABLE @ QUERY).all()
    files = {*(home := find_home(data, remote)).iterdir()}
    assert list_files(home) == ["account", "keys", "stored"]
    for leftover in (home / "stored-00", data / "slotwise-drafts" / "stored-01"):
        leftover.write_bytes(b"half")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(remote, QUERY)
        with serving(tmp_path, "--data", data, "--port", urlsplit(url).port, program=program):
            assert (waiting.result() == TABLE @ QUERY).all()
            assert (sw.connect(url, secret_key=key)(query=QUERY) == TABLE @ QUERY).all()
    assert {*home.iterdir()} == files and not list_files(data / "slotwise-drafts")


@pytest.mark.slow
def test_a_retrained_program_opens_the_folder_with_room_in_memory_for_one_client(tmp_path):
    def compile_with(weights, **options):
        specs = sw.Stored((4, 2), "float64", (0, 1)), sw.Secret(4, "float64", (0, 1))
        return sw.compile(lambda table, x: table @ np.array(weights) + x, *specs, **options)

    with serving(tmp_path, "--data", "data", program=(old := compile_with([0.9, 0.7]))) as (url, _):
        remotes = [connect_saved(url, tmp_path / name) for name in ("ours", "theirs")]
        for value, remote in enumerate(remotes):
            remote.store(np.full((4, 2), value))
        options = "--port", urlsplit(url).port, "--key-memory", 1.9 * 4096 / health(url)["capacity"]
    with serving(tmp_path, "--data", "data", *options, program=compile_with([0.8, 0.6], like=old)):
        for value, remote in [*enumerate(remotes)] * 2:
            assert np.abs(remote(np.ones(4)) - (1.4 * value + 1)).max() < 1e-3
        assert health(url)["capacity"] == 1


@pytest.mark.slow
def test_a_call_counts_once_though_a_restart_changes_the_servers_public_argument(tmp_path):
    specs = sw.State(2, "int64", (0, 0), calls=5), sw.Secret(2, "int64", (0, 9)), sw.Public(2, "int64", (0, 9))
    program, request = sw.compile(lambda total, x, bias: total + x + bias, *specs), None
    for bias, total in [(1, 2), (5, 8)]:
        np.save(tmp_path / "bias.npy", [bias, bias])
        with serving(tmp_path, "--data", "data", "--inputs", "bias.npy", program=program) as (url, _):
            remote = connect_saved(url, tmp_path / "key")
            if request:
                remote.run(request)
            else:
                remote.store([0, 0])
            remote.run(request := remote.client.encrypt([1, 1]))
            assert remote.state().tolist() == [total, total]


@pytest.mark.thorough
def test_queries_see_the_old_table_or_the_new_one(backend, tmp_path):
    with serving(tmp_path, "--data", "data", "--workers", 2, program=compile_search(backend)) as (url, _):
        (remote := connect_saved(url, tmp_path / "key")).store(TABLE)
        with ThreadPoolExecutor(3) as pool:
            answers = pool.map(lambda _: remote(QUERY).tolist(), range(40))
            for table in [-TABLE, TABLE] * 5:
                remote.store(table)
        assert all(each in ((TABLE @ QUERY).tolist(), (-TABLE @ QUERY).tolist()) for each in answers)


@pytest.mark.slow
def test_only_keys_from_a_file_are_kept_for_a_program_that_stores_nothing(tmp_path):
    with serving(tmp_path, "--data", "data") as (url, _):
        assert is_right(connect_saved(url, tmp_path / "key")) and not list_files(tmp_path / "data/slotwise-clients")
        remote = sw.connect(url, secret_key=tmp_path / "key")
        assert is_right(remote) and list_files(find_home(tmp_path / "data", remote)) == ["account", "keys"]
        with pytest.raises(sw.Error, match="keeps no argument"):
            remote.store([1])


@pytest.mark.slow
def test_without_a_folder_a_call_brings_all_its_arguments(tmp_path):
    with serving(tmp_path, program=compile_search("seal")) as (url, _), sw.connect(url) as remote:
        assert (remote(TABLE, QUERY) == TABLE @ QUERY).all()
        for refused in (lambda: remote.store(TABLE), lambda: remote(QUERY), remote.state, remote.delete):
            with pytest.raises(sw.Error, match="--data FOLDER"):
                refused()
        assert "--data FOLDER" in httpx.get(f"{url}/v1/client/state", trust_env=False).text
