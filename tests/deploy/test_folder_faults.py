"""A data folder under crashes, damage, quotas and a full disk. A total is right, or it is refused."""

import os
import random
import shutil
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from urllib.parse import urlsplit

import numpy as np
import pytest

import slotwise as sw
from slotwise.deploy.client import describe_key
from slotwise.deploy.format import messages
from slotwise.deploy.protocol import Invitation, compute_digest
from slotwise.deploy.serve.clients import Clients, measure_reserve
from slotwise.deploy.serve.folder import Draft, Quotas, open_folder
from slotwise.deploy.serve.pool import Pool
from slotwise.deploy.serve.service import Service, UnknownKeysError
from tests.deploy.corruptions import damaged
from tests.support.kept import compile_shared_total
from tests.support.served import connect_saved, serving, start_server, wait_until

OWNER, OTHER = "a" * 32, "b" * 32
MANY = pytest.param(1000, marks=pytest.mark.thorough)


@cache
def weighted_total(backend):
    specs = sw.State(3, "int64", (0, 0), calls=10), sw.Stored(3, "int64", (0, 9)), sw.Secret(3, "int64", (0, 9))
    return sw.compile(lambda total, weights, x: total + weights * x, *specs, backend=backend, public_key=True)


class Bench:
    """A service in this process, with real workers. Each `open` is as a restart to the folder."""

    def __init__(self, backend):
        self.program = weighted_total(backend)
        self.pool = Pool(self.program._with_weights.seal(), 1, 1, 60)
        self.pool.start()
        self.service = Service(self.program._with_weights, self.pool, 1 << 30, None)
        self.client, self.reserve = self.program.client(), measure_reserve(self.service)
        self.keys, self.public_key = self.client.evaluation_keys(), self.client.public_key()
        self.invitation = Invitation(OWNER, "c" * 32, compute_digest(self.public_key))

    @contextmanager
    def open(self, path, client=1 << 30, total=1 << 30):
        with open_folder(path, self.service.bundle.fingerprint, Quotas(client, total, self.reserve)) as folder:
            (clients := Clients(self.service, folder)).free_memory(OWNER)
            yield clients

    def store(self, clients, request, name=OWNER):
        with closing(Draft(clients.folder, "stored")) as draft:
            draft.write(request)
            clients.store(name, draft, b"")

    def seal(self, x):
        call = messages.Call([self.client.encrypt(x)], [])
        return messages.seal_call(self.service.bundle, describe_key(self.client)[0], call)

    def update(self, clients, call, invitation=None):
        result = clients.update(OWNER, clients.load_stored(OWNER)[1], call, invitation)
        return result and self.client.decrypt(result).tolist()

    def read(self, clients):
        return self.client.decrypt(clients.read_state(OWNER)).tolist()

    def fill(self, path):
        """Makes a folder with every kind of file and the total [1, 2, 3], and returns the call that it has counted."""
        with self.open(path) as clients:
            clients.add_keys(OWNER, self.keys)
            self.store(clients, self.client.encrypt(total=[0, 0, 0], weights=[1, 2, 3]))
            clients.invite(OWNER, self.invitation.digest, self.public_key)
            self.update(clients, call := self.seal([1, 1, 1]))
        return call


@pytest.fixture(scope="module", params=["lattigo", pytest.param("seal", marks=pytest.mark.thorough)])
def bench(request):
    with closing((bench := Bench(request.param)).pool):
        yield bench


@pytest.mark.parametrize("count", [10, MANY])
def test_a_damaged_file_gives_the_right_total_or_a_refusal(bench, count, tmp_path):
    counted, new = bench.fill(whole := tmp_path / "whole"), bench.seal([2, 2, 2])

    def use(clients):
        """Yields whether each step is right. The owner sends an old call again, and a party sends a new one twice."""
        yield lambda: bench.read(clients) == [1, 2, 3]
        yield lambda: bench.update(clients, counted) == [1, 2, 3]
        yield lambda: compute_digest(clients.read_public_key(bench.invitation)) == bench.invitation.public_key or None
        yield (
            lambda: (
                bench.update(clients, new, bench.invitation) == bench.update(clients, new, bench.invitation) == b""
                and bench.read(clients) == [3, 6, 9]
            )
        )

    refused = Counter()
    for path in [path for path in whole.rglob("*") if path.is_file()]:
        data, kind = path.read_bytes() or bytes(64), path.name.removeprefix("slotwise-").partition("-")[0]
        for seed in range(count):
            shutil.copytree(whole, copy := tmp_path / "copy")
            spoilt = copy / path.relative_to(whole)
            spoilt.write_bytes(damaged(data, np.random.default_rng(seed))) if seed else spoilt.unlink()
            outcomes = []
            with noting_refusal(outcomes), bench.open(copy) as clients:
                for step in use(clients):
                    with noting_refusal(outcomes):
                        outcomes.append(step())
            assert False not in outcomes, (kind, seed)
            refused[kind] += None in outcomes
            shutil.rmtree(copy)
    assert refused.pop("folder") == count - 1 and refused.pop("lock") < count  # either is made again if it is absent
    assert refused == dict.fromkeys(["account", "keys", "stored", "result", "public"], count)


@contextmanager
def noting_refusal(outcomes):
    try:
        yield
    except sw.Error:
        outcomes.append(None)


@pytest.mark.parametrize("count", [10, MANY])
def test_a_damaged_message_is_refused_and_changes_nothing(bench, count, tmp_path):
    bench.fill(tmp_path)
    with bench.open(tmp_path) as clients:
        state, files = clients.read_state(OWNER), {path: path.read_bytes() for path in tmp_path.glob("*/*/*")}
        for data, read in [
            (bench.keys, lambda data: clients.add_keys(OWNER, data)),
            (bench.client.encrypt(total=[0, 0, 0], weights=[9, 9, 9]), lambda data: bench.store(clients, data)),
            (state, lambda data: bench.store(clients, data)),
            (state, bench.client.decrypt),
            (bench.seal([1, 1, 1]), lambda data: bench.update(clients, data)),
            (bench.public_key, lambda data: clients.invite(OWNER, OTHER, data)),
        ]:
            for seed in range(count):
                with pytest.raises(sw.Error):
                    read(damaged(data, np.random.default_rng(seed)))
        assert files == {path: path.read_bytes() for path in tmp_path.glob("*/*/*")}


def test_what_is_damaged_can_be_put_right(bench, tmp_path):
    bench.fill(tmp_path)
    for kind in ("keys", "stored"):
        next(tmp_path.rglob(f"{kind}-*")).write_bytes(b"")
    with bench.open(tmp_path) as clients:
        with pytest.raises(sw.Error, match=r"(?s)arg1 \(weights\) is damaged.*Store it again"):
            bench.update(clients, call := bench.seal([1, 1, 1]))
        bench.store(clients, bench.client.encrypt(weights=[2, 2, 2]))
        with pytest.raises(UnknownKeysError):
            bench.update(clients, call)
        clients.add_keys(OWNER, bench.keys)
        assert bench.update(clients, call) == [3, 4, 5]
        next(tmp_path.rglob("account")).write_bytes(b"")
        with pytest.raises(sw.Error, match=r"remote.delete\(\)"):
            bench.read(clients)
        clients.delete(OWNER)
    assert not [*tmp_path.glob("*/*")]


def test_quotas_refuse_growth_but_never_an_update(bench, tmp_path):
    bench.fill(tmp_path)
    size = bench.reserve + sum(
        next(tmp_path.rglob(f"{kind}-*")).stat().st_size for kind in ("keys", "stored", "public")
    )
    for quotas, option in [({"client": size}, "larger --quota"), ({"total": size}, "larger --total-quota")]:
        with bench.open(tmp_path, **quotas) as clients, pytest.raises(sw.Error, match=option):
            clients.invite(OWNER, OTHER, bench.public_key)
    with bench.open(tmp_path, client=1, total=1) as clients:
        assert bench.update(clients, bench.seal([1, 1, 1])) == [2, 4, 6]
        bench.store(clients, bench.client.encrypt(total=[0, 0, 0]))
    with bench.open(tmp_path, client=size, total=size) as clients:
        for refused in (lambda: clients.add_keys(OTHER, bench.keys), lambda: clients.require_room(OWNER, size)):
            with pytest.raises(sw.Error, match="quota"):
                refused()
        assert len([*tmp_path.glob("*/*")]) == 1
        clients.delete(OWNER)
        clients.add_keys(OTHER, bench.keys)


def test_a_folder_of_another_program_or_format_is_refused(tmp_path):
    quotas = Quotas(1, 1, 0)
    with open_folder(tmp_path, bytes(32), quotas):
        pass
    with pytest.raises(sw.Error, match=r"(?s)data of the program 00000000.*like="):
        open_folder(tmp_path, b"x" * 32, quotas).__enter__()
    label = tmp_path / "slotwise-folder"
    label.write_bytes(b"SLOTWISE\3" + label.read_bytes()[9:])
    with pytest.raises(sw.Error, match=r"(?s)in format 3.*upgrade"):
        open_folder(tmp_path, bytes(32), quotas).__enter__()
    with pytest.raises(sw.Error, match="cannot write here"):
        open_folder(label, bytes(32), quotas).__enter__()


@pytest.mark.slow
def test_a_second_server_on_a_folder_is_refused(tmp_path):
    with (
        serving(tmp_path, "--data", "data", program=compile_shared_total()),
        pytest.raises(sw.Error, match="another server"),
    ):
        open_folder(tmp_path / "data", bytes(32), Quotas(1, 1, 0)).__enter__()


@pytest.mark.parametrize(
    ("updates", "kills", "backend"),
    [
        pytest.param(100, 3, "lattigo", marks=pytest.mark.slow),
        pytest.param(1000, 20, "lattigo", marks=pytest.mark.thorough),
        pytest.param(1000, 20, "seal", marks=pytest.mark.thorough),
    ],
)
def test_four_parties_get_the_exact_total_though_the_server_is_killed(updates, kills, backend, tmp_path):
    """The State takes just so many calls, so one that counted twice would also cost the last one its place."""
    compile_shared_total(backend, updates).save(tmp_path / "program")
    values, done, chance = np.random.default_rng(0).integers(0, 10, (updates, 3)), [], random.Random(0)
    url, server = start_server(tmp_path, *(options := ("--data", "data", "--workers", 2)))
    try:
        (owner := connect_saved(url, tmp_path / "key")).store([0, 0, 0])
        parties = [sw.connect(url, owner.invite()) for _ in range(4)]
        with ThreadPoolExecutor(4) as pool:
            shares = pool.map(lambda at: [done.append(parties[at](x)) for x in values[at::4]], range(4))
            for moment in sorted(chance.sample(range(1, updates * 9 // 10), kills)):
                wait_until(lambda: len(done) >= moment)  # noqa: B023
                time.sleep(chance.uniform(0, 0.02))
                server.kill()
                server.communicate()
                _, server = start_server(tmp_path, *options, "--port", urlsplit(url).port)
        assert len([*shares]) == 4 and owner.state().tolist() == values.sum(0).tolist()
        with pytest.raises(sw.Error, match=f"through {updates:,} of the"):
            owner([0, 0, 0])
    finally:
        server.terminate()
        server.communicate()


@pytest.mark.thorough
def test_a_disk_that_is_really_full_can_still_be_opened_read_and_cleared(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("this needs the right to mount a tmpfs")
    try:
        with serving(tmp_path, "--data", disk, program=compile_shared_total()) as (url, _):
            (remote := connect_saved(url, tmp_path / "key")).store([1, 2, 3])
        with open(disk / "filler", "wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(disk).free)
        with serving(tmp_path, "--data", disk, program=compile_shared_total()) as (url, _):
            request = (remote := connect_saved(url, tmp_path / "key")).client.encrypt([1, 1, 1])
            for change in (lambda: remote.run(request), lambda: remote.store([0, 0, 0]), remote.invite):
                with pytest.raises(sw.Error, match="cannot write to its data folder"):
                    change()
            assert remote.state().tolist() == [1, 2, 3]
            os.truncate(disk / "filler", (disk / "filler").stat().st_size - (1 << 20))
            assert remote.client.decrypt(remote.run(request)).tolist() == [2, 3, 4]
            remote.delete()
    finally:
        subprocess.run(["umount", disk], check=True)
