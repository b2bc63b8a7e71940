"""Element-at-a-time integer programs that must become whole-ciphertext ones, and some that look alike but differ."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from tests.support.case import Array, Case, ints
from tests.support.workloads import SECRET, dot, stencil, tensor


def fold(n: int, indices: Iterable[int], op: str = "addi", bound: int = 20, **at_most: int) -> Case:
    """Straight-line code that extracts the given elements and combines them left to right."""
    t, picked = tensor((n,), "i16"), list(indices)
    lines = []
    for k, i in enumerate(picked):
        lines += [f"%i{k} = arith.constant {i} : index", f"%{'x' if k else 's'}{k} = tensor.extract %a[%i{k}] : {t}"]
        lines += [f"%s{k} = arith.{op} %s{k - 1}, %x{k} : i16"] if k else []
    body = "\n  ".join(lines)
    mlir = f"func.func @kernel(%a: {t} {SECRET}) -> i16 {{\n  {body}\n  return %s{len(picked) - 1} : i16\n}}\n"
    combine = np.sum if op == "addi" else np.prod
    return Case(
        lambda a: combine(a[picked]), (ints(n, bound=bound),), mlir, at_most={"input_ciphertexts": 2, **at_most}
    )


def rotation_chain(shifts: Iterable[int], **at_most: int) -> Case:
    """Adds up rotations of a product of two tensors. Every slot of the result counts."""
    t, steps = tensor((16,), "i16"), list(shifts)
    lines = [f"%p = arith.muli %a, %b : {t}"]
    for k, step in enumerate(steps):
        term = f"%r{k}" if step else "%p"
        lines += [f"%c{k} = arith.constant {step} : index", f"%r{k} = tensor_ext.rotate %p, %c{k} : {t}, index"]
        lines += [f"%s{k} = arith.addi {f'%s{k - 1}' if k else '%zero'}, {term} : {t}"]
    body = "\n  ".join([f"%zero = arith.constant dense<0> : {t}", *lines])
    head = f"func.func @kernel(%a: {t} {SECRET}, %b: {t} {SECRET}) -> {t}"
    mlir = f"{head} {{\n  {body}\n  return %s{len(steps) - 1} : {t}\n}}\n"
    limits = {"input_ciphertexts": 4, **at_most}
    return Case(lambda a, b: sum(np.roll(a * b, -s) for s in steps), (ints(16),) * 2, mlir, at_most=limits)


def stencil_with_weight_argument(side: int = 16) -> Case:
    """The filter's weights are a public argument, and are doubled before they are read."""
    w = tensor((3, 3), "i16")
    head, _, *rest = (stencil([[0] * 3] * 3, side).mlir or "").split("\n")
    head = head.replace(f"{SECRET})", f"{SECRET}, %given: {w})")
    mlir = "\n".join([head, f"  %weights = arith.addi %given, %given : {w}", *rest])

    def reference(image: Array, given: Array) -> Array:
        return sum(2 * g * np.roll(image, -((i - 1) * side + j - 1)) for (i, j), g in np.ndenumerate(given))

    arguments = (ints(side * side, bound=255), ints(3, 3, bound=4, secret=False))
    return Case(reference, arguments, mlir, at_most={"rotations": 8, "ct_multiplies": 0, "input_ciphertexts": 2})


SCALAR_ARGUMENT = f"""func.func @kernel(%a: tensor<64xi16> {SECRET}, %k: i16) -> tensor<64xi16> {{
  %three = arith.constant 3 : i16
  %gain = arith.addi %k, %three : i16
  %result = affine.for %i = 0 to 64 iter_args(%out = %a) -> (tensor<64xi16>) {{
    %x = tensor.extract %a[%i] : tensor<64xi16>
    %y = arith.muli %x, %gain : i16
    %next = tensor.insert %y into %out[%i] : tensor<64xi16>
    affine.yield %next : tensor<64xi16>
  }}
  return %result : tensor<64xi16>
}}
"""

# Each iteration reads what the one before it wrote, so this is no elementwise map.
RUNNING_TOTAL = f"""func.func @kernel(%a: tensor<24xi16> {SECRET}) -> tensor<24xi16> {{
  %one = arith.constant 1 : index
  %result = affine.for %i = 1 to 24 iter_args(%out = %a) -> (tensor<24xi16>) {{
    %before = arith.subi %i, %one : index
    %x = tensor.extract %out[%before] : tensor<24xi16>
    %y = tensor.extract %out[%i] : tensor<24xi16>
    %z = arith.addi %x, %y : i16
    %next = tensor.insert %z into %out[%i] : tensor<24xi16>
    affine.yield %next : tensor<24xi16>
  }}
  return %result : tensor<24xi16>
}}
"""

EVERY_OTHER = f"""func.func @kernel(%a: tensor<30xi16> {SECRET}) -> (tensor<30xi16>, i16) {{
  %start = arith.constant 7 : i16
  %from = arith.constant 1 : index
  %to = arith.constant 30 : index
  %step = arith.constant 2 : index
  %r:2 = scf.for %i = %from to %to step %step iter_args(%out = %a, %sum = %start) -> (tensor<30xi16>, i16) {{
    %x = tensor.extract %a[%i] : tensor<30xi16>
    %y = arith.muli %x, %x : i16
    %next = tensor.insert %y into %out[%i] : tensor<30xi16>
    %total = arith.subi %sum, %x : i16
    scf.yield %next, %total : tensor<30xi16>, i16
  }}
  return %r#0, %r#1 : tensor<30xi16>, i16
}}
"""

LOOP_MATVEC = f"""func.func @kernel(%w: tensor<48x40xi16>, %x: tensor<40xi16> {SECRET}) -> tensor<48xi16> {{
  %zero = arith.constant 0 : i16
  %empty = arith.constant dense<0> : tensor<48xi16>
  %result = affine.for %i = 0 to 48 iter_args(%out = %empty) -> (tensor<48xi16>) {{
    %row = affine.for %j = 0 to 40 iter_args(%sum = %zero) -> (i16) {{
      %a = tensor.extract %w[%i, %j] : tensor<48x40xi16>
      %b = tensor.extract %x[%j] : tensor<40xi16>
      %term = arith.muli %a, %b : i16
      %next = arith.addi %sum, %term : i16
      affine.yield %next : i16
    }}
    %stored = tensor.insert %row into %out[%i] : tensor<48xi16>
    affine.yield %stored : tensor<48xi16>
  }}
  return %result : tensor<48xi16>
}}
"""


def every_other(a: Array) -> tuple[Array, Array]:
    return np.where(np.arange(30) % 2, a * a, a), 7 - a[1::2].sum()


SCALARS: dict[str, Callable[[], Case]] = {
    "sum_unrolled": lambda: fold(32, range(32), rotations=5),
    "sum_shuffled": lambda: fold(32, [7 * k % 32 for k in range(32)], rotations=5),
    "sum_without_first": lambda: fold(32, range(1, 32), rotations=5),
    "sum_with_one_twice": lambda: fold(32, [*range(32), 5], rotations=6),
    "product_unrolled": lambda: fold(8, range(8), "muli", bound=3, ct_multiplies=3, depth=3),
    "rotations_all": lambda: rotation_chain(range(16), rotations=4),
    "rotations_without_zero": lambda: rotation_chain(range(1, 16), rotations=6),
    "rotations_with_one_twice": lambda: rotation_chain([*range(15), 3], rotations=10),
    "weight_argument": stencil_with_weight_argument,
    "scalar_argument": lambda: Case(
        lambda a, k: a * (k + 3), (ints(64), ints(secret=False)), SCALAR_ARGUMENT, at_most={"rotations": 0}
    ),
    "running_total": lambda: Case(np.cumsum, (ints(24),), RUNNING_TOTAL, at_most={"input_ciphertexts": 2}),
    "every_other": lambda: Case(
        every_other, (ints(30),), EVERY_OTHER, at_most={"rotations": 6, "input_ciphertexts": 3}
    ),
    "loop_matvec": lambda: Case(
        np.matmul,
        (ints(48, 40, secret=False), ints(40)),
        LOOP_MATVEC,
        at_most={"rotations": 14, "input_ciphertexts": 2},
    ),
}


def doublings(count: int) -> Case:
    lines = [f"  %x{step + 1} = arith.addi %x{step}, %x{step} : i16" for step in range(count)]
    mlir = "\n".join([f"func.func @kernel(%x0: i16 {SECRET}) -> i16 {{", *lines, f"  return %x{count} : i16", "}"])
    return Case(lambda x: x << count, (ints(),), mlir, at_most={"buffers": 0})


IN_PLACE: dict[str, Callable[[], Case]] = {
    "doubling_chain": lambda: doublings(6),
    "dot_in_place": lambda: replace(dot(8), at_most={"buffers": 0, "pt_multiplies": 0, "input_ciphertexts": 2}),
}
