"""Holds the Python client to the vectors that web/tests/vectors.test.ts holds the JavaScript client to."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import slotwise as sw
from tests.support.suites import SUITES, build
from tests.web.answers import ANSWERS, answer_case, describe_to_engine, read_bundle
from tests.web.cases import make_vectors, write_vectors
from tests.web.programs import PROGRAMS, VECTORS, compile_program

WEB = Path(__file__).parents[2] / "web"


def assert_alike(got, wanted):
    """Floats may differ in their last bits, as two processors' exponentials do."""
    if isinstance(wanted, float):
        assert got == pytest.approx(wanted, rel=1e-13, abs=1e-13)
    elif isinstance(wanted, dict | list):
        assert len(got) == len(wanted)
        for key in wanted if isinstance(wanted, dict) else range(len(wanted)):
            assert_alike(got[key], wanted[key])
    else:
        assert (got, type(got)) == (wanted, type(wanted))


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_python_client_gives_the_vectors(name):
    vectors = json.loads((VECTORS / f"{name}.json").read_text("utf-8"))
    bundle = read_bundle(vectors["bundle"])
    assert describe_to_engine(bundle) == vectors["engine"]
    for kind in ANSWERS:
        assert_alike([answer_case(kind, bundle, case) for case in vectors[kind]], vectors[kind])


@pytest.mark.thorough
def test_the_clients_agree_on_every_workload_and_on_every_forgery(npm, tmp_path):
    """These vectors are of today's compiler, and so show what it may have learnt to say since the others were made."""
    for name in PROGRAMS:
        write_vectors(tmp_path / f"{name}.json", make_vectors(*compile_program(name), every_forgery=True))
    for suite, cases in SUITES.items():
        for name, make in cases.items():
            case = make()
            try:
                program = build(case, backend="lattigo")
            except sw.Error:
                continue
            if not program.stats["bootstraps"] and sum(map(np.size, inputs := case.draw(0))) < 20_000:
                write_vectors(tmp_path / f"{suite}-{name}.json", make_vectors(program, inputs))
    assert len([*tmp_path.iterdir()]) > len(PROGRAMS) + 50
    subprocess.run([npm, "ci"], cwd=WEB, check=True)
    environment = os.environ | {"SLOTWISE_VECTORS": str(tmp_path)}
    done = subprocess.run([npm, "test"], cwd=WEB, env=environment, capture_output=True, text=True)
    assert not done.returncode, done.stdout[-20_000:]
