"""Loop nests of millions of iterations, to measure how long they take to compile."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.support.case import Argument, Array, Case, ints, reals
from tests.support.workloads import SECRET, stencil, tensor

SOBEL = [[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]


def interior_stencil(side: int) -> Case:
    """A 3x3 filter on a matrix of floats, with public weights. The border stays as it is."""
    t, w = tensor((side, side)), tensor((3, 3))
    mlir = f"""#near = affine_map<(at, tap) -> (at + tap - 1)>
func.func @kernel(%image: {t} {SECRET}, %weights: {w}) -> {t} {{
  %zero = arith.constant 0.0 : f32
  %result = affine.for %r = 1 to {side - 1} iter_args(%rows = %image) -> ({t}) {{
    %row = affine.for %c = 1 to {side - 1} iter_args(%out = %rows) -> ({t}) {{
      %pixel = affine.for %i = 0 to 3 iter_args(%above = %zero) -> (f32) {{
        %line = affine.for %j = 0 to 3 iter_args(%sum = %above) -> (f32) {{
          %down = affine.apply #near(%r, %i)
          %along = affine.apply #near(%c, %j)
          %x = tensor.extract %image[%down, %along] : {t}
          %w = tensor.extract %weights[%i, %j] : {w}
          %term = arith.mulf %x, %w : f32
          %next = arith.addf %sum, %term : f32
          affine.yield %next : f32
        }}
        affine.yield %line : f32
      }}
      %stored = tensor.insert %pixel into %out[%r, %c] : {t}
      affine.yield %stored : {t}
    }}
    affine.yield %row : {t}
  }}
  return %result : {t}
}}
"""

    def reference(image: Array, weights: Array) -> Array:
        result = image.copy()
        result[1:-1, 1:-1] = np.einsum("hwij,ij->hw", sliding_window_view(image, (3, 3)), weights)
        return result

    return Case(reference, (reals(side, side), reals(3, 3, secret=False)), mlir)


def triple_loop(lhs: Argument, rhs_is_secret: bool, order: str = "ijk") -> Case:
    """A product of square matrices that adds each term into the result, with its loops in the given order."""
    n, element, kind, zero = lhs.shape[0], *(("i16", "i", "0") if lhs.integer else ("f32", "f", "0.0"))
    t = tensor((n, n), element)
    heads = [
        f"%r{k} = affine.for %{v} = 0 to {n} iter_args(%c{k + 1} = %c{k}) -> ({t}) {{" for k, v in enumerate(order)
    ]
    lines = [
        f"func.func @kernel(%a: {t} {SECRET}, %b: {t} {SECRET * rhs_is_secret}) -> {t} {{",
        f"%c0 = arith.constant dense<{zero}> : {t}",
        *heads,
        f"%x = tensor.extract %a[%i, %k] : {t}",
        f"%y = tensor.extract %b[%k, %j] : {t}",
        f"%old = tensor.extract %c3[%i, %j] : {t}",
        f"%term = arith.mul{kind} %x, %y : {element}",
        f"%new = arith.add{kind} %old, %term : {element}",
        f"%r3 = tensor.insert %new into %c3[%i, %j] : {t}",
        *(f"affine.yield %r{k} : {t} }}" for k in (3, 2, 1)),
        f"return %r0 : {t} }}",
    ]
    return Case(np.matmul, (lhs, replace(lhs, secret=rhs_is_secret)), "\n".join(lines))


LARGE_LOOPS: dict[str, Callable[[], Case]] = {
    "stencil_512": lambda: stencil(SOBEL, 512),
    "stencil_512_floats": lambda: interior_stencil(512),
    "triple_128": lambda: triple_loop(ints(128, 128, bound=10), True),
    "triple_128_floats": lambda: triple_loop(reals(128, 128), True),
    "triple_128_public": lambda: triple_loop(ints(128, 128, bound=10), False, "kij"),
    "triple_128_public_floats": lambda: triple_loop(reals(128, 128), False, "ikj"),
}
