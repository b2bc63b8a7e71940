"""ONNX models for the tests, and the comparison with onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import slotwise as sw
from slotwise.compiler.frontends.onnx.importer import import_model
from slotwise.compiler.frontends.onnx.model import read_model
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from tests.support.checks import assert_same

onnxruntime.set_default_logger_severity(3)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def write(folder, body, inputs="float[2,4] x", outputs="float y", opset=20, ml_opset=1, functions="", **constants):
    """A model from the nodes in ONNX's text syntax. Its outputs' shapes are left open."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": {ml_opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} model ({inputs}) => ({outputs}) {{{body}}} {functions}")
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(
            np.asarray(value, "float32" if np.asarray(value).dtype.kind == "f" else None), name
        )
        for name, value in constants.items()
    )
    onnx.save(model, path := folder / "model.onnx")
    return path


def reference(path, *arguments):
    """What onnxruntime gives, with a ZipMap's dictionaries as the rows of a table."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    results = session.run(None, {each.name: x for each, x in zip(session.get_inputs(), arguments, strict=True)})
    results = [np.array([[*row.values()] for row in each]) if isinstance(each, list) else each for each in results]
    return tuple(results) if len(results) > 1 else results[0]


def imported(path, *arguments):
    model = read_model(path)
    wide = [x.astype(float) if x.dtype.kind == "f" else x for x in arguments]
    source = import_model(model, model.declared_specs([x.shape for x in arguments]))
    function = entry_function(source.module)
    results = [y.astype(dtype) for y, dtype in zip(evaluate(function, wide), source.result_dtypes, strict=True)]
    return function, tuple(results) if source.returns_tuple else results[0]


def assert_imports(path, *arguments, tolerance=2e-5):
    """The imported function, before anything in it is approximated, gives what onnxruntime does."""
    function, results = imported(path, *arguments)
    assert_same(results, reference(path, *arguments), tolerance)
    return [op.name for op in function.body.block.ops]


def refusal(path, *specs, **options):
    with pytest.raises(sw.Error) as raised:
        sw.compile(path, *specs, **options)
    return str(raised.value).replace(str(path), path.name)
