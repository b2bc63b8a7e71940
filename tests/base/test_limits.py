"""Beyond each limit comes a refusal that names it, before the memory is spent."""

import contextlib
import itertools
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, save

import slotwise as sw
from slotwise.base import limits
from slotwise.compiler.frontends.numpy import long_loops, recorder, tape
from tests.support.checks import assert_traced_like_numpy, reals

T = "tensor<4xf32>"
HUGE = 1 << 14


@pytest.fixture(autouse=True)
def little_memory():
    tracemalloc.start(1)
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


def sparse_file(path, size):
    with open(path, "wb") as file:
        file.truncate(size)
    return path


def compile_mlir(folder, body, before=""):
    (path := folder / "f.mlir").write_text(f"{before}func.func @main(%x: {T}) -> {T} {{\n{body}\nreturn %r : {T}\n}}")
    return sw.compile(path, reals(4), backend="simulate")


def nested_loops(depth):
    heads = (f"%r{k or ''} = affine.for %i{k} = 0 to 1 iter_args(%a{k} = %x) -> ({T}) {{" for k in range(depth))
    ends = (f"affine.yield %r{k} : {T} }}" for k in range(depth, 0, -1))
    return "\n".join([*heads, f"%r{depth} = arith.addf %x, %x : {T}", *ends])


def chain_of_calls(count, twice):
    text = f"func.func private @f0(%x: {T}) -> {T} {{ return %x : {T} }}\n"
    for k in range(1, count):
        second = f"call @f{k - 1}(%a) : ({T}) -> {T}" if twice else f"arith.negf %a : {T}"
        text += f"func.func private @f{k}(%x: {T}) -> {T} {{ %a = call @f{k - 1}(%x) : ({T}) -> {T}\n"
        text += f"%b = {second}\nreturn %b : {T} }}\n"
    return f"%r = call @f{count - 1}(%x) : ({T}) -> {T}", text


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, None] - x,
        lambda x: np.outer(x, x),
        lambda x: np.tile(x, HUGE),
        lambda x: np.repeat(x, HUGE),
        lambda x: np.resize(x, (HUGE, HUGE)),
        lambda x: np.pad(x, HUGE**2),
        lambda x: np.pad(x, HUGE**2, "edge"),
        lambda x: np.diag(x),
        lambda x: np.broadcast_to(x, (HUGE, HUGE)),
        lambda x: np.zeros_like(x, shape=(HUGE, HUGE)),
        lambda x: np.concatenate([x] * HUGE),
        lambda x: x[None][np.zeros((HUGE, 1), int), np.arange(HUGE)],
        lambda x: x[0] * np.broadcast_to(1.0, (HUGE, HUGE)),
    ],
)
def test_a_tensor_that_grows_too_large_is_refused_at_its_line(function):
    with pytest.raises(sw.Error, match=rf"py:{function.__code__.co_firstlineno}: .* limit is 67,108,864"):
        sw.compile(function, reals(HUGE))


def test_an_argument_has_a_largest_size_and_rank():
    assert reals(8192, 8192).shape and reals(*[1] * 32).shape
    with pytest.raises(sw.Error, match="67,117,056 elements"):
        reals(8192, 8193)
    with pytest.raises(sw.Error, match="33 axes"):
        reals(*[1] * 33)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (["%c = arith.constant dense<1.0> : tensor<40000 x 40000 x f32>"], "f.mlir:2: .* 1,600,000,000 elements"),
        ([f"%c = tensor.empty() : tensor<{'9' * 5000}xf32>"], "f.mlir:2: .* limit is 67,108,864"),
        ([f"%c = arith.constant dense<{'[' * 999}1.0{']' * 999}> : {T}"], "f.mlir:2: .* more than 64 deep"),
        ([nested_loops(500)], "f.mlir:65: the brackets .* more than 64 deep"),
        (chain_of_calls(70, twice=False), "the calls .* more than 64 deep"),
        (chain_of_calls(40, twice=True), "more than 262,144 ops"),
    ],
    ids=range(6),
)
def test_an_mlir_file_is_refused_before_it_is_expanded(parts, message, tmp_path):
    with pytest.raises(sw.Error, match=message):
        compile_mlir(tmp_path, *parts)


def test_nesting_within_the_limit_compiles_and_comments_do_not_count(tmp_path):
    program = compile_mlir(tmp_path, f"// {'(' * 99} tensor<99999x99999xf32>\n{nested_loops(60)}")
    assert program(np.ones(4)).tolist() == [2] * 4


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("ConstantOfShape", [[HUGE, HUGE]]),
        ("Range", [0, HUGE**2, 1]),
        ("Tile", [[1, 2], [HUGE**2]]),
        ("Expand", [[1], [HUGE, HUGE]]),
        ("Pad", [[1], [0, HUGE**2]]),
    ],
)
def test_a_model_cannot_make_a_huge_constant(op, operands, tmp_path):
    constants = [numpy_helper.from_array(np.array(each), f"c{at}") for at, each in enumerate(operands)]
    nodes = [helper.make_node(op, [each.name for each in constants], ["c"]), helper.make_node("Mul", "xc", "y")]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    save(helper.make_model(helper.make_graph(nodes, "g", [x], [y], constants)), tmp_path / "m.onnx")
    with pytest.raises(sw.Error, match=rf"node 0 \({op}\): .* limit is 67,108,864"):
        sw.compile(tmp_path / "m.onnx", reals(1))


@pytest.mark.parametrize(
    ("name", "most", "command"),
    [
        ("f.mlir", limits.TEXT_FILE, "explain {}"),
        ("f.mlir", limits.TEXT_FILE, "opt {}"),
        ("f.onnx", limits.ARRAY_FILE, "explain {}"),
        ("x.csv", limits.TEXT_FILE, "run f.py:f --inputs {}"),
        ("x.json", limits.TEXT_FILE, "run f.py:f --inputs {}"),
        ("x.npy", limits.ARRAY_FILE, "run f.py:f --inputs {}"),
        ("bundle", limits.SAVED_FILE, "keygen {} --key k --evaluation-keys e"),
    ],
)
def test_a_file_that_is_too_large_is_not_read(name, most, command, slotwise):
    Path("f.py").write_text("f = abs")
    said = slotwise(command.format(sparse_file(name, most + 1)), fails=True)
    assert said.startswith(f"{name}: this file holds more than {most >> 20:,} MiB")


def test_data_is_refused_by_its_expanded_size_and_its_nesting(slotwise):
    Path("f.py").write_text("f = abs")
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.writestr("arg0.npy", b"")
        archive.filelist[0].file_size = limits.ARRAY_FILE + 1
    assert "more than 2,048 MiB" in slotwise("run f.py:f --inputs x.npz", fails=True)
    Path("x.json").write_text("[" * 100_000 + "]" * 100_000)
    assert "more than 64 deep" in slotwise("run f.py:f --inputs x.json", fails=True)


@pytest.mark.parametrize(
    ("limit", "shape", "what"),
    [("ELEMENT_OPS", (), "ops on elements"), ("UNROLLED_OPS", (4,), "ops"), ("TRACED_ELEMENTS", (4,), "computed")],
)
def test_a_loop_without_end_is_stopped(limit, shape, what, monkeypatch):
    """A Python loop may have to run up to its limit, so that is lowered here."""

    def forever(x):
        while True:
            x = x + 1

    monkeypatch.setattr(tape, limit, 100)
    with pytest.raises(sw.Error, match=f"more than 100 {what}.*\n +x = x \\+ 1"):
        sw.compile(forever, reals(*shape))


def test_recursion_without_end_is_refused():
    def again(x):
        return again(x)

    with pytest.raises(sw.Error, match="recurses without end"):
        sw.compile(again, reals(4))


def without_exit(x):
    rounds = 0
    while True:
        x, rounds = x + 1, rounds + 1


def never_counted(x, at=0):
    while at < len(x):
        x[at] += 1


def counting(x):
    for step in itertools.count():
        x = np.roll(x, step)


def around_another(x):
    while True:
        for at in range(4):
            if at > 2:
                break
            x[at] = x[at + 1] * 2


@pytest.mark.parametrize("function", [without_exit, never_counted, counting, around_another])
def test_a_loop_that_cannot_end_is_refused_long_before_any_limit(function):
    with pytest.raises(sw.Error, match=r"this loop never ends\n +(while|for step)"):
        sw.compile(function, reals(4))


def counted(x, at=0):
    while at < 100:
        x, at = x[::-1], at + 1
    return x


def breaking(x, at=0):
    while True:
        x, at = x[::-1], at + 1
        if at == 100:
            break
    return x


def draining(x):
    work = [*range(100)]
    while len(work):
        x = x[::-1]
        work.pop()
    return x


def counted_by_another(x):
    at = 0

    def step():
        nonlocal at
        at += 1

    while at < 100:
        x = x[::-1]
        step()
    return x


def until_an_error(x):
    def run(work):
        while True:
            x[...] = np.roll(x, next(work))

    try:
        run(iter(range(100)))
    except StopIteration:
        return x


@pytest.mark.parametrize("function", [counted, breaking, draining, counted_by_another, until_an_error])
def test_a_loop_that_may_end_is_left_to_run(function, monkeypatch):
    monkeypatch.setattr(recorder, "_FIRST_LOOP_CHECK", 8)
    assert_traced_like_numpy(function, reals(4))


def triple_loop(x):
    rows, total = len(x), np.zeros_like(x)
    for i in range(rows):
        for j in range(x.shape[1]):
            for k in range(rows - 1):
                total[i, j] += x[i, k] * x[k, j]
    return total


def two_ops_a_round(x):
    for _ in range(200_000):
        x = x * 0.5
        x = x + 1
    return x


def through_a_call(x):
    def step(x):
        return x + 1

    for _ in range(10**30):
        x = step(x)
    return x


def only_moving(x):
    for _ in range(10**9):
        x = x[::-1]
    return x


@pytest.mark.parametrize(
    ("function", "what"),
    [(triple_loop, "ops on elements"), (two_ops_a_round, "ops"), (through_a_call, "ops"), (only_moving, "NumPy calls")],
)
def test_a_loop_that_will_pass_a_limit_is_refused_long_before_it_does(function, what, monkeypatch):
    monkeypatch.setattr(long_loops, "_FIRST_LOOK", 64)
    monkeypatch.setattr(recorder, "require_loops_can_end", lambda: pytest.fail("it ran for thousands of calls"))
    with pytest.raises(sw.Error, match=f"unrolls to more than [0-9,]+ ({what}|NumPy calls), which"):
        sw.compile(function, reals(20, 20) if function is not triple_loop else reals(120, 120))


def guarded(x):
    for at in range(300_000):
        if at < 20:
            x = x + 1
        x = x * 0.5 if at < 20 else x
    return x


def left_early(x):
    for at in range(10**9):
        x = x + 1
        if at == 20:
            break
    return x


def guarded_in_a_call(x):
    def step(x, at):
        if at >= 20:
            return x
        return x + 1

    for at in range(300_000):
        x = step(x, at)
    return x


def shrinking(x):
    rounds = 200
    for _ in range(2000):
        for _ in range(rounds):
            x = x + 1
        rounds //= 100
    return x


def caught(x):
    work = iter(range(20))
    with contextlib.suppress(StopIteration):
        for _ in range(10**9):
            x = x + next(work)
    return x


@pytest.mark.parametrize("function", [guarded, left_early, guarded_in_a_call, shrinking, caught])
def test_a_long_loop_whose_ops_may_stay_within_the_limits_is_left_to_run(function, monkeypatch):
    monkeypatch.setattr(long_loops, "_FIRST_LOOK", 8)
    assert_traced_like_numpy(function, reals(4))


def test_a_loop_around_the_compiler_is_not_the_functions(monkeypatch):
    monkeypatch.setattr(long_loops, "_FIRST_LOOK", 1)
    monkeypatch.setattr(tape, "UNROLLED_OPS", 2)
    for _ in range(3):
        assert sw.compile(lambda x: x + 1, reals(4)).stats["depth"] == 0


def test_a_loop_that_only_moves_elements_has_a_limit_too(monkeypatch):
    monkeypatch.setattr(recorder, "TRACED_CALLS", 50)
    with pytest.raises(sw.Error, match="more than 50 NumPy calls"):
        sw.compile(counted, reals(4))
