"""Random NumPy programs, as source text, so that a failing one can be read and run."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

import slotwise as sw
from tests.support.checks import draw

TOLERANCE = 1e-2
_LARGEST = 300  # elements
_MOST_FUNCTIONS = 2  # since each takes several levels

# `x` and `y` are earlier values, `a` is an axis of `x` with `n` elements, `k` a small number and `c` a constant.
MOVES = [
    "np.roll({x}, {k}, {a}) + {x}",
    "np.flip({x}, {a})",
    "{x}.T",
    "{x}.reshape(-1, {n})",
    "{x}.ravel()[{k} // 2 :: {k}]",
    "{x}[..., None]",
    "{x}[-1]",
    "np.take({x}, weights({k} + 1) % {n}, {a})",
    "np.concatenate([{x}, {y}], {a})",
    "np.stack([{x}, {y}], {a})",
    "np.append({x}, {y})",
    "np.insert({x}, 1, {c}, {a})",
    "np.pad({x}, 1, ('constant', 'edge', 'wrap')[{k} % 3])",
    "np.tile({x}, {k})",
    "np.repeat({x}, 2, {a})",
    "np.triu({x})",
    "{x}.diagonal()",
    "np.where(weights({x}.shape) > 0, {x}, {y})",
    "assigned({x}, np.s_[..., ::2], {c})",
]
SUMS_AND_PRODUCTS = [
    "{x} + {y}",
    "{x} - {y} * {c}",
    "{x} * {y}",
    "{c} - {x}",
    "{x} * weights({x}.shape[-1:])",
    "{x} ** {k}",
    "{x} @ {y}.T",
    "np.tensordot({x}, weights(({n}, {k} * 3)), ({a}, 0))",
    "np.einsum('...i,...i', {x}, {y})",
    "np.outer({x}, {y})",
    "np.kron({x}, weights({k}))",
    "{x}.sum()",
    "{x}.sum({a})",
    "{x} - {x}.sum({a}, keepdims=True)",
    "np.trace({x})",
    "{x}[..., :3].prod(-1)",
    "{x}.cumsum({a})",
    "np.cumprod({x}[..., :3], -1)",
    "np.diff({x}, axis={a})",
    "np.convolve({x}.ravel(), weights({k} + 1), ('full', 'same', 'valid')[{k} % 3])",
    "np.correlate({x}.ravel(), {y}.ravel()[:3])",
    "sliding_window_view({x}, 2, {a}).sum(-1)",
    "np.polyval(weights({k} + 1), {x})",
    "{x}.astype(int if {x}.dtype.kind != 'f' else float)",
]
LINEAR_IN_FLOATS = ["{x} / {k}", "{x}.mean({a})", "{x}.var({a})", "np.gradient({x}, axis={a})", "np.trapezoid({x})"]
KINKS = [
    "abs({x})",
    "np.maximum({x}, {c})",
    "np.minimum({x}, {y})",
    "{x}.clip(-1, {k})",
    "{x}[..., :3].max(-1)",
    "{x}[:2].min(0, keepdims=True)",
]
SMOOTH = [
    "np.exp({x} / 4)",
    "np.tanh({x})",
    "np.sin({x})",
    "np.log({x} * {x} + 1)",
    "np.sqrt({x} ** 2 + {k})",
    "1 / (1 + np.exp(-{x}))",
    "{x} * special.ndtr({x})",
    "{x} / (2 + np.cos({y} * 1.0))",
    "np.logaddexp({x}, {y})",
    "2 ** ({x} / 4)",
    "np.linalg.norm(np.append({x}, 1))",
]
# After a semicolon stands what must not be near zero, if it is a float: there the answer may go either way.
STEPS = [
    "{x} > {c}; {x} - {c}",
    "{x} <= {y}; {x} - {y}",
    "np.where({x} < {c}, {y}, -{y}); {x} - {c}",
    "np.sign({x}); {x}",
    "({x} > 0).sum({a}); {x}",
    "({x} > 0) & ({y} < {c}); {x}, {y} - {c}",
    "({x} >= {c}).any({a}); {x} - {c}",
    "assigned({x}, {x} < 0, 0); {x}",
    "{x}[{x} > {c}].sum(); {x} - {c}",
    "{x}[..., :4].argmax(-1); np.diff(np.sort({x}[..., :4]))",
    "np.digitize({x}, [-1, {k}]); {x} + 1, {x} - {k}",
]
OF_INTEGERS = [
    "{x} // {k}",
    "{x} % ({k} + 1)",
    "{x} == {y}",
    "{x} & {k} + 2",
    "{x} >> 1",
    "np.choose({x}, weights(5), mode='clip')",
    "sw.take(weights((7, {k} * 2)), {x} % 7)",
    "np.count_nonzero({x}, {a})",
]


def weights(shape):
    return np.random.default_rng(int(np.prod(shape))).integers(-2, 3, shape)


def assigned(array, key, value):
    array = array.copy()
    array[key] = value
    return array


_NAMES = {"np": np, "sw": sw, "special": special}
_NAMES |= {function.__name__: function for function in (weights, assigned, sliding_window_view)}


@dataclass
class Program:
    source: str
    specs: list
    inputs: list
    gaps: str  # what must not be near zero, as a list of expressions in the program's values

    @property
    def function(self):
        exec(self.source, names := dict(_NAMES))
        return names["program"]

    def has_near_tie(self, inputs):
        """Whether it compares floats that are close, so that NumPy's result is not the only right one."""
        exec(f"{self.source.rpartition('return')[0]}return [{self.gaps}]", names := dict(_NAMES))
        return _is_near_tie(names["program"](*inputs))

    def __repr__(self):
        return f"{self.specs}\n{self.source}"


def random_program(random, most_steps=5):
    """`random` is a `random.Random`. Each step is tried on the inputs, and kept if NumPy takes it."""
    real = random.random() < 0.5
    specs = _specs(random, real)
    inputs = draw(specs, random.randrange(100))
    values = {f"v{number}": value for number, value in enumerate(inputs)}
    lines, functions, wanted = [f"def program({', '.join(values)}):"], 0, random.randint(1, most_steps)
    all_gaps = ""
    for _ in range(4 * wanted):
        x = random.choice([[*values][-1] if len(lines) > 1 else "v0"] * 2 * len(values) + [*values])
        plain = [MOVES, SUMS_AND_PRODUCTS, SUMS_AND_PRODUCTS + LINEAR_IN_FLOATS * real]
        others = [KINKS, STEPS, SMOOTH if values[x].dtype.kind == "f" else OF_INTEGERS]
        kind = random.choice(plain + others * (functions < _MOST_FUNCTIONS))
        text, _, gaps = random.choice(kind).format(**_operands(random, values, x)).partition("; ")
        if (value := _tried(text, gaps, values)) is not None:
            values[name := f"v{len(values)}"] = value
            lines.append(f"    {name} = {text}")
            functions += kind in others
            all_gaps += f"{gaps}, " if gaps else ""
        if len(lines) > wanted:
            break
    results = [[*values][-1], *random.sample([*values], random.choice([0, 0, 1]))]
    return Program("\n".join([*lines, f"    return {', '.join(results)}"]), specs, inputs, all_gaps)


def _specs(random, real):
    shape = tuple(random.choice([1, 2, 3, 4, 5, 7, 8, 13]) for _ in range(random.randint(1, 3)))
    shape = shape if np.prod(shape) <= _LARGEST // 2 else shape[1:]
    specs = []
    for number in range(random.randint(1, 3)):
        kind = random.choice([sw.Secret, sw.Public]) if number else sw.Secret
        dtype = "float64" if real and random.random() < 0.9 else random.choice(["int64", "int32", "int16", "uint8"])
        dtype = "bool" if number and random.random() < 0.1 else dtype
        high = 1 if dtype == "bool" else random.randint(1, 2 if dtype == "float64" else 5)
        own = shape[random.randint(0, len(shape)) :] if number else shape
        specs.append(kind(own, dtype, (random.choice([-high, 0]), high)))
    return specs


def _operands(random, values, x):
    shape = np.shape(values[x])
    axis = random.randrange(max(len(shape), 1))
    constant = random.randint(-2, 2) / 4 if values[x].dtype.kind == "f" else random.randint(-2, 2)
    y = random.choice([name for name in values if name != x] or [x])
    return {"x": x, "y": y, "a": axis, "n": (*shape, 1)[axis], "k": random.randint(1, 3), "c": constant}


def _is_near_tie(gaps):
    return any(gap.dtype.kind == "f" and (abs(gap) <= TOLERANCE).any() for gap in gaps)


def _tried(text, gaps, values):
    """The step's value, unless NumPy refuses it, or it is large, or it compares floats that are close."""
    try:
        with np.errstate(all="raise"):
            value, gaps = (eval(each, {**_NAMES, **values}) for each in (text, f"[{gaps}]"))
    except (ValueError, TypeError, IndexError, ArithmeticError):
        return None
    if _is_near_tie(gaps):
        return None
    small = 0 < value.size <= _LARGEST and abs(value.astype(float)).max() < (20 if value.dtype.kind == "f" else 1e4)
    return value if small and value.dtype not in ("float16", "float32") else None
