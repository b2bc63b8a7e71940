"""The benchmark workloads, in the MLIR that HEIR reads, so that one file feeds both compilers."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.support.case import Array, Case, ints, reals

SECRET = "{secret.secret}"


def tensor(shape: tuple[int, ...], element: str = "f32") -> str:
    return f"tensor<{'x'.join(map(str, (*shape, element)))}>"


def weights(seed: int, *shape: int, fan_in: int) -> Array:
    return np.random.default_rng(seed).normal(0, fan_in**-0.5, shape).astype(np.float32)


class Builder:
    """Writes a straight-line f32 function of linalg and arith ops."""

    def __init__(self, *shapes: tuple[int, ...]) -> None:
        self.args = [f"%arg{i}" for i in range(len(shapes))]
        self.shape = dict(zip(self.args, shapes, strict=True))
        self.lines: list[str] = []

    def emit(self, text: str, shape: tuple[int, ...]) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"  {name} = {text}")
        self.shape[name] = shape
        return name

    def type(self, value: str) -> str:
        return tensor(self.shape[value])

    def constant(self, array: Array) -> str:
        data = array.astype("<f4").tobytes().hex().upper()
        return self.emit(f'arith.constant dense<"0x{data}"> : {tensor(array.shape)}', array.shape)

    def splat(self, value: float, shape: tuple[int, ...]) -> str:
        return self.emit(f"arith.constant dense<{value:e}> : {tensor(shape)}", shape)

    def arith(self, op: str, a: str, b: str) -> str:
        return self.emit(f"arith.{op} {a}, {b} : {self.type(a)}", self.shape[a])

    def linalg(self, op: str, a: str, b: str, shape: tuple[int, ...]) -> str:
        out, t = self.splat(0, shape), tensor(shape)
        ins = f"ins({a}, {b} : {self.type(a)}, {self.type(b)})"
        return self.emit(f"linalg.{op} {ins} outs({out} : {t}) -> {t}", shape)

    def dense(self, x: str, matrix: Array, bias: Array | None = None) -> str:
        y = self.linalg("matvec", self.constant(matrix), x, matrix.shape[:1])
        return y if bias is None else self.arith("addf", y, self.constant(bias))

    def matmul(self, a: str, b: str) -> str:
        return self.linalg("matmul", a, b, (self.shape[a][0], self.shape[b][1]))

    def conv(self, x: str, kernel: Array, stride: int) -> str:
        _, _, h, w = self.shape[x]
        f, _, kh, kw = kernel.shape
        shape = (1, f, (h - kh) // stride + 1, (w - kw) // stride + 1)
        attrs = f"{{dilations = dense<1> : vector<2xi64>, strides = dense<{stride}> : vector<2xi64>}}"
        return self.linalg(f"conv_2d_nchw_fchw {attrs}", x, self.constant(kernel), shape)

    def flatten(self, x: str) -> str:
        shape = (int(np.prod(self.shape[x])),)
        axes = list(range(len(self.shape[x])))
        return self.emit(f"tensor.collapse_shape {x} [{axes}] : {self.type(x)} into {tensor(shape)}", shape)

    def square(self, x: str) -> str:
        return self.arith("mulf", x, x)

    def done(self, result: str, reference: Callable[..., Array]) -> Case:
        args = ", ".join(f"{a}: {self.type(a)} {SECRET}" for a in self.args)
        head = f"func.func @kernel({args}) -> {self.type(result)} {{"
        tail = f"  return {result} : {self.type(result)}\n}}\n"
        arguments = tuple(reals(*self.shape[a]) for a in self.args)
        return Case(reference, arguments, "\n".join([head, *self.lines, tail]))


def conv(x: Array, kernel: Array, stride: int) -> Array:
    windows = sliding_window_view(x, kernel.shape[2:], axis=(2, 3))[:, :, ::stride, ::stride]
    return np.einsum("nchwij,fcij->nfhw", windows, kernel)


def reduction_loop(n: int, term: str, reference: Callable[..., Array], bound: int) -> Case:
    """A scalar loop that adds up %term, computed from %x = a[i] and %y = b[i]."""
    t = tensor((n,), "i16")
    mlir = f"""func.func @kernel(%a: {t} {SECRET}, %b: {t} {SECRET}) -> i16 {{
  %zero = arith.constant 0 : i16
  %total = affine.for %i = 0 to {n} iter_args(%sum = %zero) -> (i16) {{
    %x = tensor.extract %a[%i] : {t}
    %y = tensor.extract %b[%i] : {t}
    {term}
    %next = arith.addi %sum, %term : i16
    affine.yield %next : i16
  }}
  return %total : i16
}}
"""
    return Case(reference, (ints(n, bound=bound),) * 2, mlir)


def dot(n: int) -> Case:
    return reduction_loop(n, "%term = arith.muli %x, %y : i16", np.dot, bound=20 if n <= 64 else 2)


def distance(n: int) -> Case:
    term = "%d = arith.subi %x, %y : i16\n    %term = arith.muli %d, %d : i16"
    return reduction_loop(n, term, lambda a, b: ((a - b) ** 2).sum(), bound=2)


def polynomial(degree: int, n: int = 64) -> Case:
    """y - (c0 x^degree + ... + c_degree) at each index by Horner's rule, all of them secret."""
    t = tensor((n,), "i16")
    names = ["x", "y", *(f"c{k}" for k in range(degree + 1))]
    body = [f"%{v}_i = tensor.extract %{v}[%i] : {t}" for v in names]
    value = "%c0_i"
    for k in range(1, degree + 1):
        body += [f"%m{k} = arith.muli {value}, %x_i : i16", f"%h{k} = arith.addi %m{k}, %c{k}_i : i16"]
        value = f"%h{k}"
    loop = "\n    ".join(body)
    mlir = f"""func.func @kernel({", ".join(f"%{v}: {t} {SECRET}" for v in names)}) -> {t} {{
  %result = affine.for %i = 0 to {n} iter_args(%out = %y) -> ({t}) {{
    {loop}
    %r = arith.subi %y_i, {value} : i16
    %next = tensor.insert %r into %out[%i] : {t}
    affine.yield %next : {t}
  }}
  return %result : {t}
}}
"""

    def reference(x: Array, y: Array, *c: Array) -> Array:
        return y - sum(ck * x ** (degree - k) for k, ck in enumerate(c))

    return Case(reference, (ints(n),) * len(names), mlir)


def stencil(kernel: list[list[int]], side: int) -> Case:
    """A cyclic 3x3 filter over a flattened image, written one pixel at a time."""
    n, t = side * side, tensor((side * side,), "i16")
    mlir = f"""func.func @kernel(%image: {t} {SECRET}) -> {t} {{
  %weights = arith.constant dense<{kernel}> : tensor<3x3xi16>
  %zero = arith.constant 0 : i16
  %side = arith.constant {side} : index
  %size = arith.constant {n} : index
  %back = arith.constant {n - side - 1} : index
  %result = affine.for %p = 0 to {n} iter_args(%out = %image) -> ({t}) {{
    %corner = arith.addi %p, %back : index
    %pixel = affine.for %i = 0 to 3 iter_args(%rows = %zero) -> (i16) {{
      %down = arith.muli %i, %side : index
      %start = arith.addi %corner, %down : index
      %row = affine.for %j = 0 to 3 iter_args(%sum = %rows) -> (i16) {{
        %along = arith.addi %start, %j : index
        %at = arith.remui %along, %size : index
        %x = tensor.extract %image[%at] : {t}
        %w = tensor.extract %weights[%i, %j] : tensor<3x3xi16>
        %term = arith.muli %x, %w : i16
        %next = arith.addi %sum, %term : i16
        affine.yield %next : i16
      }}
      affine.yield %row : i16
    }}
    %stored = tensor.insert %pixel into %out[%p] : {t}
    affine.yield %stored : {t}
  }}
  return %result : {t}
}}
"""

    def reference(image: Array) -> Array:
        taps = np.ndenumerate(np.array(kernel))
        return sum(w * np.roll(image, -((i - 1) * side + j - 1)) for (i, j), w in taps)

    return Case(reference, (ints(n, bound=255),), mlir)


def matvec(rows: int, columns: int) -> Case:
    w, b = weights(1, rows, columns, fan_in=columns), Builder((columns,))
    return b.done(b.dense("%arg0", w), lambda x: w @ x)


def matmul(rows: int, inner: int, columns: int) -> Case:
    b = Builder((rows, inner), (inner, columns))
    return b.done(b.matmul("%arg0", "%arg1"), np.matmul)


def convolution(channels: int, side: int) -> Case:
    kernel, b = weights(1, channels, channels, 3, 3, fan_in=9 * channels), Builder((1, channels, side, side))
    return b.done(b.conv("%arg0", kernel, 1), lambda x: conv(x, kernel, 1))


def double_matmul() -> Case:
    u, v, b = weights(1, 64, 128, fan_in=64), weights(2, 128, 64, fan_in=128), Builder((128, 64))
    hidden = b.square(b.matmul("%arg0", b.constant(u)))
    return b.done(b.matmul(hidden, b.constant(v)), lambda x: (x @ u) ** 2 @ v)


def dense_layers(b: Builder, x: str, widths: list[int]) -> tuple[str, Callable[[Array], Array]]:
    """Fully connected layers with a square between each two."""
    layers = [
        (weights(10 + k, m, n, fan_in=n), weights(20 + k, m, fan_in=100)) for k, (n, m) in enumerate(pairwise(widths))
    ]
    for k, (w, bias) in enumerate(layers):
        x = b.dense(b.square(x) if k else x, w, bias)

    def reference(v: Array) -> Array:
        for k, (w, bias) in enumerate(layers):
            v = w @ (v * v if k else v) + bias
        return v

    return x, reference


def mlp() -> Case:
    b = Builder((784,))
    return b.done(*dense_layers(b, "%arg0", [784, 128, 128, 10]))


def cnn(*convs: tuple[int, int, int], hidden: int) -> Case:
    """Convolutions given as (filters, size, stride), each squared, then two dense layers."""
    b, x, kernels = Builder((1, 1, 28, 28)), "%arg0", []
    for k, (filters, size, stride) in enumerate(convs):
        channels = b.shape[x][1]
        kernel = weights(k, filters, channels, size, size, fan_in=channels * size * size)
        kernels.append((kernel, stride))
        x = b.square(b.conv(x, kernel, stride))
    x = b.flatten(x)
    x, head = dense_layers(b, x, [b.shape[x][0], hidden, 10])

    def reference(image: Array) -> Array:
        for kernel, stride in kernels:
            image = conv(image, kernel, stride) ** 2
        return head(image.ravel())

    return b.done(x, reference)


def logistic(rows: int, features: int) -> Case:
    """Scores a secret table with a public model and a cubic sigmoid."""
    w, b = weights(1, features, fan_in=features), Builder((rows, features))
    z = b.linalg("matvec", "%arg0", b.constant(w), (rows,))
    cubic = b.arith("mulf", b.square(z), b.arith("mulf", z, b.splat(-0.004, (rows,))))
    line = b.arith("addf", b.arith("mulf", z, b.splat(0.197, (rows,))), b.splat(0.5, (rows,)))
    return b.done(b.arith("addf", cubic, line), lambda x: 0.5 + 0.197 * (x @ w) - 0.004 * (x @ w) ** 3)


LOOPS: dict[str, Callable[[], Case]] = {
    "dot_8": lambda: dot(8),
    "dot_4096": lambda: dot(4096),
    "distance_1000": lambda: distance(1000),
    "linear_polynomial": lambda: polynomial(1),
    "quadratic_polynomial": lambda: polynomial(2),
    "box_blur_64": lambda: stencil([[1, 1, 1]] * 3, 64),
    "gx_kernel_64": lambda: stencil([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]], 64),
}

TENSORS: dict[str, Callable[[], Case]] = {
    "matvec_128x128": lambda: matvec(128, 128),
    "matvec_512x784": lambda: matvec(512, 784),
    "matmul_16x17x19": lambda: matmul(16, 17, 19),
    "matmul_64": lambda: matmul(64, 64, 64),
    "conv_4x16x16": lambda: convolution(4, 16),
    "double_matmul": double_matmul,
    "logistic_1024x30": lambda: logistic(1024, 30),
    "mlp": mlp,
    "lola": lambda: cnn((5, 5, 2), hidden=100),
    "lenet": lambda: cnn((8, 5, 2), (16, 5, 2), hidden=64),
}
