"""Each file in `passes/` names its passes on one or more RUN lines, and checks their output with FileCheck."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from slotwise.cli.opt import parse_passes
from slotwise.compiler.frontends.mlir import declared_specs
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.dialects.syntax import parse, to_text
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from tests.support.checks import assert_passes_keep, draw

FILES = sorted(Path(__file__).with_name("passes").glob("*.mlir"))
RUNS = [(path, passes) for path in FILES for passes in re.findall("// RUN: (.*)", path.read_text())]


@pytest.mark.parametrize(("path", "passes"), RUNS, ids=lambda each: getattr(each, "stem", each))
def test_the_passes_give_the_checked_text_and_keep_the_meaning(path, passes):
    text = path.read_text()
    module = parse(text, str(path))
    function = entry_function(module)
    inputs = draw([type(spec)(spec.shape, spec.dtype, (-9, 9)) for spec in declared_specs(function)])
    expected = evaluate(function, inputs)
    assert all(np.any(result) for result in expected)
    assert_passes_keep(module, parse_passes(passes), inputs, expected)
    command = [sys.executable, "-m", "filecheck", str(path)]
    checked = subprocess.run(command, input=to_text(module), capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr + to_text(module)
