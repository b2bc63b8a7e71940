"""Two platforms have no wheel of tenseal. slotwise installs without it there, and refuses only the seal backend."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

import slotwise as sw
from tests.support.checks import ints

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
(TENSEAL,) = (each for each in map(Requirement, PROJECT["dependencies"]) if each.name == "tenseal")

WITHOUT_TENSEAL = """
import sys
sys.modules["tenseal"] = None
import slotwise as sw

spec = sw.Secret(3, "int64", (0, 9))
assert sw.compile(lambda x: x * x, spec)([1, 2, 3]).tolist() == [1, 4, 9]
for use in (lambda: sw.compile(lambda x: x * x, spec, backend="seal")([1, 2, 3]), lambda: sw.load("bundle").client()):
    try:
        use()
    except sw.Error as error:
        print(error)
"""


@pytest.mark.parametrize(
    ("system", "machine", "has_wheel"),
    [
        ("linux", "x86_64", True),
        ("linux", "aarch64", True),
        ("darwin", "x86_64", False),
        ("darwin", "arm64", True),
        ("win32", "AMD64", True),
        ("win32", "ARM64", False),
    ],
)
def test_tenseal_is_required_just_where_it_has_a_wheel(system, machine, has_wheel):
    assert TENSEAL.marker.evaluate({"sys_platform": system, "platform_machine": machine}) == has_wheel


def test_only_the_seal_backend_is_refused_without_it(tmp_path):
    sw.compile(np.negative, ints(3), backend="seal").save_bundle(tmp_path / "bundle")
    done = subprocess.run([sys.executable, "-c", WITHOUT_TENSEAL], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    refusal = rf"the seal backend needs tenseal.*\n.*install tenseal{re.escape(str(TENSEAL.specifier))}\. "
    assert len(re.findall(refusal, done.stdout)) == 2
