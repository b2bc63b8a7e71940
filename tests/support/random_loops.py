"""Random element-at-a-time programs. Each can be run on arrays, and written as MLIR with its loops or unrolled.

Most statements are the usual maps, stencils and reductions. The rest are near misses: a skipped or repeated index, a
partial result that is read, a read of what an earlier iteration wrote.
"""

import random
from collections import namedtuple
from itertools import count

import numpy as np

Index = namedtuple("Index", "factors offset size")  # (factors . counters + offset) mod size
Read = namedtuple("Read", "name indices")
Binary = namedtuple("Binary", "op lhs rhs")
Less = namedtuple("Less", "index limit")
Select = namedtuple("Select", "condition if_true if_false")
Store = namedtuple("Store", "target value")
For = namedtuple("For", "dialect start stop step body")  # a bound is a number, or an Index
If = namedtuple("If", "condition if_true if_false")
Swap = namedtuple("Swap", "")
AddRotation = namedtuple("AddRotation", "name source shift")
AddRow = namedtuple("AddRow", "name row source other_row")

VARIABLES = ("s", "t", "u", "v", "w")
SECRET = ("a", "b", "m", "c")
BITS = ("c", "d")


class Program:
    def __init__(self, seed):
        rng = random.Random(seed)
        self.rng, self.n, self.rows = rng, rng.choice([2, 3, 4, 5, 6, 8]), rng.choice([2, 3, 4])
        vector, matrix = (self.n,), (self.rows, self.n)
        self.arguments = {"a": vector, "b": vector, "m": matrix, "c": vector, "p": vector, "k": (), "d": vector}
        self.shapes = self.arguments | {"s": (), "t": (), "u": vector, "v": vector, "w": matrix}
        self.starts = {"s": None, "t": "k", "u": rng.choice(["a", None]), "v": "b", "w": rng.choice(["m", None])}
        self.body = [self._loop(0) if rng.random() < 0.9 else self._statement(0) for _ in range(rng.randint(1, 2))]

    def inputs(self, dtype):
        rng = np.random.default_rng(0)
        return [
            rng.integers(0, 2, shape) > 0 if name in BITS else np.asarray(rng.integers(-3, 4, shape), dtype)
            for name, shape in self.arguments.items()
        ]

    def is_small(self):
        """Whether its results are exact in any of the types."""
        with np.errstate(all="ignore"):
            return all((np.abs(result) < 2**14).all() for result in self.run(*self.inputs("float64")))

    def _index(self, depth, size):
        rng, factors = self.rng, [0] * depth
        for _ in range(rng.choice([0, 1, 1, 1, 1, 2]) if depth else 0):
            factors[rng.randrange(depth)] = rng.choice([1, 1, 1, 1, 2, size - 1])
        return Index(tuple(factors), rng.choice([0, 0, 1, size - 1]), size)

    def _read(self, depth, names):
        name = self.rng.choice(names)
        return Read(name, tuple(self._index(depth, size) for size in self.shapes[name]))

    def _condition(self, depth):
        if self.rng.random() < 0.5:
            return self._read(depth, BITS)
        return Less(self._index(depth, self.n + 1), self.rng.randint(1, self.n))

    def _value(self, depth, height=2):
        rng, roll = self.rng, self.rng.random()
        if height and roll < 0.5:
            return Binary(rng.choice(["add", "sub", "mul", "mul"]), *(self._value(depth, height - 1) for _ in "lr"))
        if height and roll < 0.57:
            return Select(self._condition(depth), *(self._value(depth, height - 1) for _ in "tf"))
        if roll > 0.88:
            return rng.choice([0, 1, 2, -3, self._index(depth, 7)])
        return self._read(depth, VARIABLES if rng.random() < 0.2 else "aabmpk")

    def _loop(self, depth):
        rng = self.rng
        start, stop = rng.choice([0, 0, 0, 1]), rng.choice([self.n, self.n, self.n, self.rows, self.n - 1, self.n + 1])
        if depth and rng.random() < 0.2:
            start, stop = rng.choice([(0, self._index(depth, self.n + 1)), (self._index(depth, self.n), self.n)])
        return For(rng.choice(["affine", "scf"]), start, stop, rng.choice([1, 1, 1, 2]), self._block(depth + 1))

    def _block(self, depth):
        return [self._statement(depth) for _ in range(self.rng.choice([1, 1, 2, 3]))]

    def _statement(self, depth):
        rng, roll = self.rng, self.rng.random()
        if roll < 0.3 / max(depth, 1) and depth < 3:
            return self._loop(depth)
        if 0.3 < roll < 0.4:
            return If(self._condition(depth), self._block(depth), self._block(depth)[: rng.randint(0, 1)])
        if 0.4 < roll < 0.42:
            return Swap()
        if 0.42 < roll < 0.47:
            return AddRotation(rng.choice("uv"), rng.choice("aaabuv"), self._index(depth, self.n))
        if 0.47 < roll < 0.51:
            return AddRow("w", self._index(depth, self.rows), rng.choice("mmw"), self._index(depth, self.rows))
        target, value = self._read(depth, VARIABLES), self._value(depth)
        if rng.random() < 0.6:
            value = Binary(
                rng.choice(["add"] * 5 + ["sub", "mul"]), *rng.choice([(target, value)] * 4 + [(value, target)])
            )
        return Store(target, value)

    def run(self, *inputs):
        """Takes NumPy's arrays, or traced ones."""
        state = dict(zip(self.arguments, inputs, strict=True))
        for name, start in self.starts.items():
            state[name] = np.zeros_like(state["a"], shape=self.shapes[name])
            state[name][...] = state[start] if start else 0
        _run(self.body, state, ())
        return tuple(state[name] for name in VARIABLES)

    def mlir(self, element, unrolled, mark="{secret.secret}"):
        return _Writer(self, element, unrolled).function(mark)


def _number(index, counters):
    return index if isinstance(index, int) else (int(np.dot(index.factors, counters)) + index.offset) % index.size


def _evaluate(node, state, counters):
    match node:
        case Read(name, indices):
            return state[name][tuple(_number(index, counters) for index in indices)]
        case Binary(op, lhs, rhs):
            a, b = _evaluate(lhs, state, counters), _evaluate(rhs, state, counters)
            return a + b if op == "add" else a - b if op == "sub" else a * b
        case Less(index, limit):
            return _number(index, counters) < limit
        case Select():
            return np.where(*(_evaluate(each, state, counters) for each in node))
    return _number(node, counters)


def _run(body, state, counters):
    for node in body:
        match node:
            case Store(Read(name, indices), value):
                state[name][tuple(_number(index, counters) for index in indices)] = _evaluate(value, state, counters)
            case For(_, start, stop, step, inner):
                for counter in range(_number(start, counters), _number(stop, counters), step):
                    _run(inner, state, (*counters, counter))
            case If(Less() as condition, if_true, if_false):
                _run(if_true if _evaluate(condition, state, counters) else if_false, state, counters)
            case If(condition, if_true, if_false):
                sides = [state | {name: state[name].copy() for name in VARIABLES} for _ in "tf"]
                _run(if_true, sides[0], counters)
                _run(if_false, sides[1], counters)
                for name in _assigned([node]):
                    state[name][...] = np.where(_evaluate(condition, state, counters), sides[0][name], sides[1][name])
            case Swap():
                state["u"], state["v"] = state["v"], state["u"]
            case AddRotation(name, source, shift):
                state[name] += np.roll(state[source], -_number(shift, counters))
            case AddRow(name, row, source, other_row):
                state[name][_number(row, counters)] += state[source][_number(other_row, counters)]


def _assigned(body):
    names = set()
    for node in body:
        match node:
            case For():
                names.update(_assigned(node.body))
            case If():
                names.update(_assigned(node.if_true + node.if_false))
            case Swap():
                names.update("uv")
            case _:
                names.add(node.target.name if isinstance(node, Store) else node.name)
    return sorted(names)


class _Writer:
    """A counter is a number if the loops are unrolled, and else the name of a value."""

    def __init__(self, program, element, unrolled):
        self.program, self.element, self.unrolled = program, element, unrolled
        self.real, self.lines, self.names = element[0] == "f", [], (f"%v{number}" for number in count())

    def type(self, name):
        shape, element = self.program.shapes[name], "i1" if name in BITS else self.element
        return f"tensor<{'x'.join(map(str, shape))}x{element}>" if shape else element

    def types(self, names):
        return ", ".join(map(self.type, names))

    def op(self, text):
        self.lines.append(f"{(name := next(self.names))} = {text}")
        return name

    def function(self, mark):
        program, zero = self.program, "0.0" if self.real else "0"
        state = {name: f"%{name}" for name in program.arguments}
        for name, start in program.starts.items():
            literal = f"dense<{zero}>" if program.shapes[name] else zero
            state[name] = state[start] if start else self.op(f"arith.constant {literal} : {self.type(name)}")
        self.block(program.body, state, ())
        self.end("return", VARIABLES, state)
        arguments = ", ".join(f"%{name}: {self.type(name)} {mark * (name in SECRET)}" for name in program.arguments)
        return "\n".join([f"func.func @f({arguments}) -> ({self.types(VARIABLES)}) {{", *self.lines, "}"])

    def end(self, op, names, state):
        self.lines.append(f"{op} {', '.join(state[name] for name in names)} : {self.types(names)}")

    def index(self, index, counters):
        if self.unrolled or isinstance(index, int):
            return self.op(f"arith.constant {_number(index, counters)} : index")
        dims = [f"d{number}" for number in range(len(counters))]
        terms = " + ".join(
            [*(f"{d} * {factor}" for d, factor in zip(dims, index.factors, strict=True)), str(index.offset)]
        )
        return self.op(
            f"affine.apply affine_map<({', '.join(dims)}) -> (({terms}) mod {index.size})>({', '.join(counters)})"
        )

    def place(self, read, state, counters):
        indices = ", ".join(self.index(index, counters) for index in read.indices)
        return f"{state[read.name]}[{indices}] : {self.type(read.name)}"

    def arithmetic(self, op, a, b, type):
        return self.op(f"arith.{op}{'f' if self.real else 'i'} {a}, {b} : {type}")

    def value(self, node, state, counters):
        match node:
            case Read():
                return (
                    self.op(f"tensor.extract {self.place(node, state, counters)}") if node.indices else state[node.name]
                )
            case Binary(op, lhs, rhs):
                return self.arithmetic(op, *(self.value(each, state, counters) for each in (lhs, rhs)), self.element)
            case Less(index, limit):
                return self.op(f"arith.cmpi slt, {self.index(index, counters)}, {self.index(limit, counters)} : index")
            case Select():
                operands = ", ".join(self.value(each, state, counters) for each in node)
                return self.op(f"arith.select {operands} : {self.element}")
            case Index():
                whole = self.op(
                    f"arith.index_cast {self.index(node, counters)} : index to {'i32' if self.real else self.element}"
                )
                return self.op(f"arith.sitofp {whole} : i32 to {self.element}") if self.real else whole
        return self.op(f"arith.constant {float(node) if self.real else node} : {self.element}")

    def block(self, body, state, counters):
        for node in body:
            match node:
                case Store(target, value):
                    value = self.value(value, state, counters)
                    if target.indices:
                        value = self.op(f"tensor.insert {value} into {self.place(target, state, counters)}")
                    state[target.name] = value
                case For():
                    self.loop(node, state, counters)
                case If():
                    self.branch(node, state, counters)
                case Swap():
                    state["u"], state["v"] = state["v"], state["u"]
                case AddRotation(name, source, shift):
                    type, amount = self.type(name), self.index(shift, counters)
                    rotated = self.op(f"tensor_ext.rotate {state[source]}, {amount} : {type}, index")
                    state[name] = self.arithmetic("add", state[name], rotated, type)
                case AddRow(name, row, source, other_row):
                    matrix, vector = self.type(name), self.type("a")
                    windows = [
                        f"[{self.index(at, counters)}, 0] [1, {self.program.n}] [1, 1]" for at in (row, other_row)
                    ]
                    rows = [
                        self.op(f"tensor.extract_slice {state[each]}{window} : {matrix} to {vector}")
                        for each, window in zip((name, source), windows, strict=True)
                    ]
                    total = self.arithmetic("add", *rows, vector)
                    state[name] = self.op(
                        f"tensor.insert_slice {total} into {state[name]}{windows[0]} : {vector} into {matrix}"
                    )

    def loop(self, node, state, counters):
        if self.unrolled:
            for counter in range(_number(node.start, counters), _number(node.stop, counters), node.step):
                self.block(node.body, state, (*counters, counter))
            return
        names, result, counter = _assigned([node]), next(self.names), next(self.names)
        start, stop = self.index(node.start, counters), self.index(node.stop, counters)
        step = self.index(node.step, counters) if node.dialect == "scf" else node.step
        inner = state | {name: next(self.names) for name in names}
        carried = ", ".join(f"{inner[name]} = {state[name]}" for name in names)
        head = f"{node.dialect}.for {counter} = {start} to {stop} step {step} iter_args({carried})"
        self.lines.append(f"{result}:{len(names)} = {head} -> ({self.types(names)}) {{")
        self.block(node.body, inner, (*counters, counter))
        self.end(f"{node.dialect}.yield", names, inner)
        self.lines.append("}")
        state.update((name, f"{result}#{number}") for number, name in enumerate(names))

    def branch(self, node, state, counters):
        if self.unrolled and isinstance(node.condition, Less):
            self.block(node.if_true if _evaluate(node.condition, {}, counters) else node.if_false, state, counters)
            return
        names, result, condition = _assigned([node]), next(self.names), self.value(node.condition, state, counters)
        self.lines.append(f"{result}:{len(names)} = scf.if {condition} -> ({self.types(names)}) {{")
        for body, closing in ((node.if_true, "} else {"), (node.if_false, "}")):
            self.block(body, inner := dict(state), counters)
            self.end("scf.yield", names, inner)
            self.lines.append(closing)
        state.update((name, f"{result}#{number}") for number, name in enumerate(names))
