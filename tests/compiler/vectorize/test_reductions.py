"""`rotate-and-reduce` on partial results that are rotated, extracted from and shared."""

import math
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import slotwise as sw
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.dialects.syntax import context, parse, to_text
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.compiler.vectorize.insert_rotate import InsertRotate
from slotwise.compiler.vectorize.rotate_and_reduce import RotateAndReduce
from tests.support.checks import ints, slow


class Writer:
    """Writes a function of the restricted tensors `%a` and `%b`, and the unrestricted `%p`."""

    def __init__(self, *shape):
        self.shape, self.tensor = shape, f"tensor<{'x'.join(map(str, shape))}xi64>"
        self.lines, self.types = [], dict.fromkeys(("%a", "%b", "%p"), self.tensor)

    def emit(self, text, type):
        self.types[name := f"%v{len(self.lines)}"] = type
        self.lines.append(f"{name} = {text}")
        return name

    def index(self, number):
        return self.emit(f"arith.constant {number} : index", "index")

    def rotate(self, value, shift):
        return self.emit(f"tensor_ext.rotate {value}, {self.index(shift)} : {self.tensor}, index", self.tensor)

    def extract(self, value, number):
        indices = ", ".join(map(self.index, np.unravel_index(number, self.shape)))
        return self.emit(f"tensor.extract {value}[{indices}] : {self.tensor}", "i64")

    def combine(self, op, *values):
        return reduce(lambda a, b: self.emit(f"arith.{op}i {a}, {b} : {self.types[a]}", self.types[a]), values)

    def gather(self, op, value, numbers):
        return self.combine(op, *(self.extract(value, number) for number in numbers))

    def horner(self, op, count, shift=1, *terms):
        total = self.combine(op, *(terms := terms or ["%a"]))
        for _ in range(count - 1):
            total = self.combine(op, self.rotate(total, shift), *terms)
        return total

    def fold(self, op, value, *shifts):
        return reduce(lambda total, shift: self.combine(op, total, self.rotate(total, shift)), shifts, value)

    def text(self, *results):
        types = ", ".join(self.types[each] for each in results)
        arguments = f"%a: {self.tensor} {{restricted}}, %b: {self.tensor} {{restricted}}, %p: {self.tensor}"
        ending = f"return {', '.join(results)} : {types} }}"
        return "\n".join([f"func.func @f({arguments}) -> ({types}) {{", *self.lines, ending])


def run_passes(writer, results, passes):
    """Returns the text after the passes, each of which must keep the results."""
    module = parse(writer.text(*results))
    # Odd numbers stay odd modulo 2^64, so a long product cannot vanish.
    inputs = list(np.random.default_rng(0).integers(1, 10**6, (3, *writer.shape)) * 2 + 1)
    expected = evaluate(entry_function(module), inputs)
    for each in passes:
        each.apply(context(), module)
        module.verify()
        for got, wanted in zip(evaluate(entry_function(module), inputs), expected, strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True, err_msg=f"after {each.name}")
    return to_text(module)


COUNTS = {
    "one element a step": ((64,), 6, lambda w: w.horner("add", 64)),
    "backward": ((16,), 4, lambda w: w.horner("mul", 16, -1)),
    "no power of two": ((30,), 5, lambda w: w.horner("add", 30, 7)),
    "along rows": ((3, 8), 3, lambda w: w.horner("add", 8)),
    "a shared pair": ((32,), 5, lambda w: w.horner("add", 16, 2, w.fold("add", "%a", 1))),
    "two tensors": ((32,), 10, lambda w: w.horner("add", 32, 1, "%a", "%b")),
    "the sum of two tensors": ((32,), 5, lambda w: w.horner("add", 32, 1, w.combine("add", "%a", "%b"))),
    "a window": ((64,), 4, lambda w: w.horner("add", 16, 3)),
    "a window of 8 and 4": ((64,), 4, lambda w: w.horner("mul", 12)),
    "an element of a window that wraps": ((64,), 4, lambda w: w.extract(w.horner("add", 16, 3), 50)),
    "a sum and a product": ((16,), 7, lambda w: w.combine("sub", w.horner("add", 16), w.horner("mul", 16))),
    "elements of folds": ((32,), 5, lambda w: w.gather("add", w.horner("add", 4), range(0, 32, 4))),
    "elements of a sum of two": ((32,), 5, lambda w: w.gather("add", w.combine("add", "%a", "%b"), range(32))),
    "every fifth": ((80,), 4, lambda w: w.gather("mul", "%a", range(2, 80, 5))),
    "a diagonal": ((8, 8), 3, lambda w: w.gather("add", "%a", range(0, 64, 9))),
    "every third column": ((4, 12), 4, lambda w: w.gather("add", "%a", range(0, 48, 3))),
    "folds that are the fewest": ((64,), 4, lambda w: w.fold("add", "%a", 1, 5, 11, 23)),
    "a window of differences": ((64,), 5, lambda w: w.horner("add", 16, 1, w.fold("sub", "%a", 7))),
    "doubled a hundred times": ((8,), 100, lambda w: w.fold("add", "%a", *[1] * 100)),
}


@pytest.mark.parametrize("name", COUNTS)
def test_a_reduction_takes_few_rotations(name):
    shape, rotations, write = COUNTS[name]
    text = run_passes(writer := Writer(*shape), [write(writer)], [RotateAndReduce()])
    assert "contract" not in text and text.count("tensor_ext.rotate") <= rotations


def test_a_partial_result_with_another_use_is_computed_once():
    half = (writer := Writer(32)).horner("add", 16)
    assert run_passes(writer, [half, writer.fold("add", half, 16)], [RotateAndReduce()]).count(".rotate") == 5


@pytest.mark.parametrize(
    ("name", "size", "rotations", "depth"),
    [("horner", 32, 5, 0), ("sum_and_product", 32, 9, 5), ("mixed_tree", 8, 3, 0), ("strided", 48, 4, 0)],
)
def test_a_compiled_reduction_takes_no_more_rotations(name, size, rotations, depth):
    path = Path(__file__).parents[1] / "passes" / f"reduce_{name}.mlir"
    program = sw.compile(path, ints(size, bound=1, dtype="int64"), backend="seal")  # which hoists no rotations
    x = np.random.default_rng(1).choice([-1, 1], size)
    assert program(x) == evaluate(entry_function(parse(path.read_text())), [x])[0]
    assert (program.stats["rotations"], program.stats["depth"]) == (rotations, depth)


def write_random_reduction(rng):
    """Returns a writer and its results. Most terms make up a regular reduction, and some spoil it."""
    shapes = [(4,), (8,), (16,), (32,), (64,), (6,), (13,), (30,), (48,), (2, 8), (3, 5), (4, 12), (2, 3, 7), (5, 1)]
    writer, kind = Writer(*shapes[rng.integers(len(shapes))]), rng.choice(["add", "add", "mul"])
    length, size, tensors, scalars = writer.shape[-1], math.prod(writer.shape), ["%a"], []

    def choose_op():
        return kind if rng.random() < 0.93 else rng.choice(["add", "sub", "mul"])

    def choose_tensor():
        return tensors[-1] if rng.random() < 0.7 else rng.choice([*tensors, "%b", "%p"])

    def choose_indices(limit):
        stride = rng.choice([1, 1, 2, 3, 5, length + 1])
        count = rng.choice([-(-limit // stride), rng.integers(1, limit + 1)])
        indices = (rng.choice([0, rng.integers(limit)]) + stride * np.arange(count)) % limit
        kept = indices[rng.random(count) >= rng.choice([0, 0, 0.1])]
        return [*kept, *rng.integers(limit, size=rng.choice([0, 0, 1]) if len(kept) else 1)]

    def combine_tree(values):
        while len(values) > 1:
            pair = [values.pop(rng.integers(len(values))) for _ in range(2)]
            values.append(writer.combine(kind if rng.random() < 0.97 else choose_op(), *pair))
        return values[0]

    for _ in range(rng.integers(4)):
        source, form = choose_tensor(), rng.integers(4)
        if form == 0:
            terms = [source, *([choose_tensor()] if rng.random() < 0.2 else [])]
            count = rng.choice([length, rng.integers(1, length + 1)])
            tensors.append(writer.horner(choose_op(), count, rng.choice([1, 1, -1, 2, 3]), *terms))
        elif form == 1:
            tensors.append(writer.fold(choose_op(), source, *rng.choice([1, 2, 3, 4, 8], rng.integers(1, 4))))
        elif form == 2:
            tensors.append(combine_tree([writer.rotate(source, shift) for shift in choose_indices(length)]))
        else:
            tensors.append(writer.combine(choose_op(), writer.rotate(source, rng.integers(-9, 99)), choose_tensor()))
    for _ in range(rng.integers(len(tensors) == 1, 3)):
        source = choose_tensor()
        scalars.append(combine_tree([writer.extract(source, index) for index in choose_indices(size)] + scalars[-1:]))
    others = [name for name, type in writer.types.items() if type != "index"]
    return writer, [(tensors + scalars)[-1], *rng.choice(others, rng.choice([0, 0, 1, 2]))]


@pytest.mark.parametrize("seeds", [range(60), slow(range(60, 600))], ids=["few", "many"])
def test_random_nests_keep_their_results(seeds):
    changed = 0
    for seed in seeds:
        writer, results = write_random_reduction(np.random.default_rng(seed))
        text = run_passes(writer, results, [InsertRotate(), RotateAndReduce(), RotateAndReduce()][seed % 3 > 0 :])
        changed += text.count("arith.addi") + text.count("arith.muli") < writer.text(*results).count("i %") / 2
    assert changed > len(seeds) / 3
