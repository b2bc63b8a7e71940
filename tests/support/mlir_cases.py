"""Small MLIR functions, each with its meaning in NumPy. A type such as `<3x4>` is short for `tensor<3x4xf32>`."""

import re

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

CASES = {}


def expand(text):
    text = re.sub(r"(?<![\w>])<((?:\d+x)*\d+|)>", lambda m: f"tensor<{m[1]}{'x' if m[1] else ''}f32>", text)
    return re.sub(r"map<(.*?\))>", r"affine_map<\1>", text).replace("SECRET", "{secret.secret}")


def case(name, arguments, result, body, reference):
    """The body leaves the result in %r."""
    CASES[name] = expand(f"func.func @f({arguments}) -> {result} {{\n{body}\nreturn %r : {result}\n}}\n"), reference


def named(op, a, b, out, reference, attributes="", name=None):
    """The op three times: with a secret first operand, a secret second operand, and both."""
    body = f"%r = linalg.{op} {attributes} ins(%a, %b : <{a}>, <{b}>) outs(%c : <{out}>) -> <{out}>"
    marks = {"secret_public": ("SECRET", ""), "public_secret": ("", "SECRET"), "secret_secret": ("SECRET", "SECRET")}
    for suffix, (first, second) in list(marks.items())[: 1 if "pooling" in op else 3]:
        arguments = f"%a: <{a}> {first}, %b: <{b}> {second}, %c: <{out}>"
        case(f"{name or op}-{suffix}", arguments, f"<{out}>", body, lambda a, b, c: c + reference(a, b))


def windows(x, shape, axes, strides, dilations=None):
    dilations = dilations or [1] * len(axes)
    view = sliding_window_view(x, [(size - 1) * d + 1 for size, d in zip(shape, dilations, strict=True)], axes)
    steps = [dict(zip(axes, strides, strict=True)).get(axis, 1) for axis in range(x.ndim)] + dilations
    return view[tuple(slice(None, None, step) for step in steps)]


def steps(strides, dilations):
    type = f"tensor<{len(strides)}xi64>"
    return f"{{strides = dense<{strides}> : {type}, dilations = dense<{dilations}> : {type}}}"


def convolution(subscripts, axes, kernel_axes, strides, dilations=None):
    return lambda x, k: np.einsum(
        subscripts, windows(x, [k.shape[a] for a in kernel_axes], axes, strides, dilations), k
    )


named("dot", "7", "7", "", np.dot)
named("matvec", "5x7", "7", "5", np.matmul)
named("vecmat", "5", "5x9", "9", np.matmul)
named("matmul", "3x5", "5x6", "3x6", np.matmul)
named("matmul", "1x5", "5x6", "1x6", np.matmul, name="matmul_one_row")
named("matmul", "3x5", "5x1", "3x1", np.matmul, name="matmul_one_column")
named("batch_matmul", "2x3x5", "2x5x3", "2x3x3", np.matmul)
named("batch_matmul", "1x1x5", "1x5x3", "1x1x3", np.matmul, name="batch_of_one")
named(
    "matmul",
    "1x5",
    "6x5",
    "1x6",
    lambda a, b: a @ b.T,
    "indexing_maps = [map<(m, n, k) -> (m, k)>, map<(m, n, k) -> (n, k)>, map<(m, n, k) -> (m, n)>]",
    name="matmul_with_maps",
)
named("conv_1d", "9", "3", "7", lambda x, k: np.correlate(x, k))
named("conv_2d", "6x7", "2x3", "5x5", convolution("hwij,ij->hw", [0, 1], [0, 1], [1, 1]))
named("conv_1d_ncw_fcw", "2x3x11", "2x3x3", "2x2x4", convolution("ncwi,fci->nfw", [2], [2], [2], [2]), steps([2], [2]))
named("conv_1d_nwc_wcf", "1x8x3", "3x3x2", "1x6x2", convolution("nwci,icf->nwf", [1], [0], [1]))
named(
    "conv_2d_nchw_fchw",
    "2x2x7x8",
    "3x2x3x2",
    "2x3x3x6",
    convolution("nchwij,fcij->nfhw", [2, 3], [2, 3], [2, 1], [1, 2]),
    steps([2, 1], [1, 2]),
)
named("conv_2d_nhwc_hwcf", "1x5x5x2", "2x2x2x3", "1x4x4x3", convolution("nhwcij,ijcf->nhwf", [1, 2], [0, 1], [1, 1]))
named("conv_2d_nhwc_fhwc", "1x5x5x2", "3x2x2x2", "1x4x4x3", convolution("nhwcij,fijc->nhwf", [1, 2], [1, 2], [1, 1]))
named(
    "conv_2d_ngchw_gfchw",
    "1x2x2x4x4",
    "2x3x2x2x2",
    "1x2x3x3x3",
    convolution("ngchwij,gfcij->ngfhw", [3, 4], [3, 4], [1, 1]),
)
named(
    "depthwise_conv_2d_nchw_chw",
    "1x3x5x5",
    "3x2x2",
    "1x3x4x4",
    convolution("nchwij,cij->nchw", [2, 3], [1, 2], [1, 1]),
)
named(
    "pooling_nchw_sum",
    "1x3x6x6",
    "2x2",
    "1x3x3x3",
    lambda x, k: windows(x, k.shape, [2, 3], [2, 2]).sum((4, 5)),
    steps([2, 2], [1, 1]),
)
named("pooling_nhwc_sum", "1x5x5x2", "3x3", "1x3x3x2", lambda x, k: windows(x, k.shape, [1, 2], [1, 1]).sum((4, 5)))
named("pooling_ncw_sum", "1x2x9", "3", "1x2x3", lambda x, k: windows(x, k.shape, [2], [3]).sum(3), steps([3], [1]))

case(
    "public_max_pooling",
    "%x: <1x1x2x2> SECRET, %w: <1x1x6x6>",
    "<1x1x2x2>",
    f"""%low = arith.constant dense<0xFF800000> : <1x1x2x2>
    %window = tensor.empty() : <3x3>
    %m = linalg.pooling_nchw_max {steps([3, 3], [1, 1])} ins(%w, %window : <1x1x6x6>, <3x3>)
        outs(%low : <1x1x2x2>) -> <1x1x2x2>
    %r = arith.mulf %x, %m : <1x1x2x2>""",
    lambda x, w: x * w.reshape(2, 3, 2, 3).max((1, 3)),
)
case(
    "reduce_short",
    "%x: <3x5x6> SECRET, %c: <5>",
    "<5>",
    "%r = linalg.reduce { arith.addf } ins(%x : <3x5x6>) outs(%c : <5>) dimensions = [0, 2]",
    lambda x, c: c + x.sum((0, 2)),
)
case(
    "reduce_product",
    "%x: <3x7> SECRET, %c: <3> SECRET",
    "<3>",
    """%r = linalg.reduce ins(%x : <3x7>) outs(%c : <3>) dimensions = [1] (%in: f32, %all: f32) {
      %p = arith.mulf %in, %all : f32
      linalg.yield %p : f32
    }""",
    lambda x, c: c * x.prod(1),
)
case(
    "reduce_to_scalar",
    "%x: <6> SECRET",
    "f32",
    """%half = arith.constant 0.5 : f32
    %e = tensor.empty() : <>
    %start = linalg.fill ins(%half : f32) outs(%e : <>) -> <>
    %t = linalg.reduce { arith.subf } ins(%x : <6>) outs(%start : <>) dimensions = [0]
    %r = tensor.extract %t[] : <>""",
    lambda x: 0.5 - x.sum(),
)
case(
    "map",
    "%x: <2x3> SECRET, %y: <2x3>",
    "<2x3>",
    """%d = linalg.map { arith.subf } ins(%y, %x : <2x3>, <2x3>) outs(%y : <2x3>)
    %r = linalg.map ins(%d, %x : <2x3>, <2x3>) outs(%y : <2x3>) (%a: f32, %b: f32, %out: f32) {
      %p = arith.mulf %a, %b : f32
      %n = arith.negf %p : f32
      linalg.yield %n : f32
    }""",
    lambda x, y: -(y - x) * x,
)
case(
    "transpose_broadcast_fill",
    "%x: <2x3x4> SECRET, %v: <2> SECRET, %s: f32 SECRET",
    "<4x2x3>",
    """%e = tensor.empty() : <4x2x3>
    %t = linalg.transpose ins(%x : <2x3x4>) outs(%e : <4x2x3>) permutation = [2, 0, 1]
    %b = linalg.broadcast ins(%v : <2>) outs(%e : <4x2x3>) dimensions = [0, 2]
    %f = linalg.fill ins(%s : f32) outs(%e : <4x2x3>) -> <4x2x3>
    %p = linalg.mul ins(%t, %b : <4x2x3>, <4x2x3>) outs(%e : <4x2x3>) -> <4x2x3>
    %r = linalg.sub ins(%p, %f : <4x2x3>, <4x2x3>) outs(%e : <4x2x3>) -> <4x2x3>""",
    lambda x, v, s: x.transpose(2, 0, 1) * v[:, None] - s,
)
case(
    "generic_distances",
    "%x: <4x5> SECRET, %y: <3x5> SECRET, %c: <4x3>",
    "<4x3>",
    """%r = linalg.generic {
      indexing_maps = [map<(i, j, k) -> (i, k)>, map<(i, j, k) -> (j, k)>, map<(i, j, k) -> (i, j)>],
      iterator_types = ["parallel", "parallel", "reduction"]
    } ins(%x, %y : <4x5>, <3x5>) outs(%c : <4x3>) attrs = {domain_lower = -1.0} {
    ^bb0(%a: f32, %b: f32, %sum: f32):
      %d = arith.subf %a, %b : f32
      %q = arith.mulf %d, %d : f32
      %s = arith.addf %q, %sum : f32
      %t = arith.subf %s, %b : f32
      linalg.yield %t : f32
    } -> <4x3>""",
    lambda x, y, c: c + ((x[:, None] - y) ** 2 - y).sum(2),
)
case(
    "generic_keeping_an_axis",
    "%x: <4x5> SECRET, %c: <4x1>",
    "<4x1>",
    """%five = arith.constant 5.0 : f32
    %r = linalg.generic {
      indexing_maps = [map<(i, k) -> (i, k)>, map<(i, k) -> (i, 0)>], iterator_types = ["parallel", "reduction"]
    } ins(%x : <4x5>) outs(%c : <4x1>) {
    ^bb0(%a: f32, %sum: f32):
      %d = arith.divf %a, %five : f32
      %s = arith.addf %sum, %d : f32
      %t = arith.addf %s, %five : f32
      linalg.yield %t : f32
    } -> <4x1>""",
    lambda x, c: c + x.mean(1, keepdims=True) + 25,
)
case(
    "generic_with_indices",
    "%x: <3x4> SECRET",
    "<4x3>",
    """%e = tensor.empty() : <4x3>
    %r = linalg.generic {indexing_maps = [map<(i, j) -> (j, i)>], iterator_types = ["parallel", "parallel"]}
      outs(%e : <4x3>) {
    ^bb0(%out: f32):
      %i = linalg.index 0 : index
      %j = linalg.index 1 : index
      %last = arith.constant 3 : index
      %back = arith.subi %last, %j : index
      %a = tensor.extract %x[%i, %back] : <3x4>
      %n = arith.index_cast %j : index to i32
      %f = arith.sitofp %n : i32 to f32
      %below = arith.cmpi slt, %i, %j : index
      %s = arith.select %below, %a, %f : f32
      linalg.yield %s : f32
    } -> <4x3>""",
    lambda x: np.where(np.arange(3)[:, None] < np.arange(4), x[:, ::-1], np.arange(4.0)).T,
)
case(
    "slices",
    "%x: <5x6> SECRET, %y: <2x7> SECRET",
    "<2x7>",
    """%one = arith.constant 1 : index
    %row = tensor.extract_slice %x[2, %one] [1, 3] [1, 2] : <5x6> to <3>
    %r = tensor.insert_slice %row into %y[1, 0] [1, 3] [1, 3] : <3> into <2x7>""",
    lambda x, y: np.array([y[0], [x[2, 1], *y[1, 1:3], x[2, 3], *y[1, 4:6], x[2, 5]]]),
)
case(
    "reshapes",
    "%x: <3x10> SECRET",
    "<5x6>",
    """%q = arith.mulf %x, %x : <3x10>
    %flat = tensor.collapse_shape %q [[0, 1]] : <3x10> into <30>
    %a = tensor.expand_shape %flat [[0, 1]] output_shape [5, 6] : <30> into <5x6>
    %shape = arith.constant dense<[5, 6]> : tensor<2xi64>
    %b = tensor.reshape %x(%shape) : (<3x10>, tensor<2xi64>) -> <5x6>
    %r = arith.addf %a, %b : <5x6>""",
    lambda x: (x * x + x).reshape(5, 6),
)
case(
    "elements",
    "%x: <4> SECRET, %s: f32",
    "<4>",
    """%i = arith.constant 2 : index
    %zero = arith.constant 0 : index
    %n = tensor.dim %x, %zero : <4>
    %j = arith.subi %n, %i : index
    %a = tensor.extract %x[%j] : <4>
    %b = tensor.from_elements %a, %s, %a, %s : <4>
    %c = tensor.splat %a : <4>
    %d = tensor.insert %s into %c[%zero] : <4>
    %r = arith.mulf %b, %d : <4>""",
    lambda x, s: np.array([x[2], s, x[2], s]) * np.array([s, x[2], x[2], x[2]]),
)
case(
    "padded_convolution",
    "%x: <4x5> SECRET, %k: <3x3>",
    "<4x5>",
    """%zero = arith.constant 0.0 : f32
    %p = tensor.pad %x low[1, 1] high[1, 1] {
    ^bb0(%i: index, %j: index):
      tensor.yield %zero : f32
    } : <4x5> to <6x7>
    %c = arith.constant dense<0.0> : <4x5>
    %r = linalg.conv_2d ins(%p, %k : <6x7>, <3x3>) outs(%c : <4x5>) -> <4x5>""",
    lambda x, k: np.einsum("hwij,ij->hw", sliding_window_view(np.pad(x, 1), (3, 3)), k),
)
case(
    "pad_with_a_secret",
    "%x: <3> SECRET, %s: f32 SECRET",
    "<6>",
    """%r = tensor.pad %x low[2] high[1] {
    ^bb0(%i: index):
      tensor.yield %s : f32
    } : <3> to <6>""",
    lambda x, s: np.pad(x, (2, 1), constant_values=s),
)
case(
    "generate",
    "%x: <5> SECRET",
    "<3x3>",
    """%r = tensor.generate {
    ^bb0(%i: index, %j: index):
      %k = arith.addi %i, %j : index
      %a = tensor.extract %x[%k] : <5>
      %b = tensor.extract %x[%i] : <5>
      %p = arith.mulf %a, %b : f32
      tensor.yield %p : f32
    } : <3x3>""",
    lambda x: sliding_window_view(x, 3) * x[:3, None],
)
case(
    "concat",
    "%x: <2x3> SECRET, %y: <2x2>",
    "<2x8>",
    "%r = tensor.concat dim(1) %x, %y, %x : (<2x3>, <2x2>, <2x3>) -> <2x8>",
    lambda x, y: np.hstack([x, y, x]),
)
case(
    "rotate",
    "%x: <12> SECRET",
    "<12>",
    """%by = arith.constant 5 : index
    %back = arith.constant -1 : i32
    %a = tensor_ext.rotate %x, %by : <12>, index
    %b = tensor_ext.rotate %x, %back : <12>, i32
    %r = arith.mulf %a, %b : <12>""",
    lambda x: np.roll(x, -5) * np.roll(x, 1),
)
case(
    "public_functions",
    "%x: <4> SECRET, %w: <4>",
    "<4>",
    """%e = math.exp %w : <4>
    %zero = arith.constant dense<0.0> : <4>
    %positive = arith.cmpf ogt, %w, %zero : <4>
    %d = arith.divf %x, %e : <4>
    %r = arith.select %positive, %d, %x : tensor<4xi1>, <4>""",
    lambda x, w: np.where(w > 0, x / np.exp(w), x),
)
case(
    "widening_matvec",
    "%x: tensor<5xi8> SECRET, %w: tensor<3x5xi8>",
    "tensor<3xi32>",
    """%c = arith.constant dense<[1, -2, 3]> : tensor<3xi32>
    %r = linalg.matvec ins(%w, %x : tensor<3x5xi8>, tensor<5xi8>) outs(%c : tensor<3xi32>) -> tensor<3xi32>""",
    lambda x, w: (w.astype("int32") @ x + [1, -2, 3]).astype("int32"),
)
case(
    "integers_to_floats",
    "%x: tensor<5xi16> SECRET, %y: <5> SECRET",
    "tensor<5xf64>",
    """%q = arith.muli %x, %x : tensor<5xi16>
    %f = arith.sitofp %q : tensor<5xi16> to <5>
    %s = arith.addf %f, %y : <5>
    %r = arith.extf %s : <5> to tensor<5xf64>""",
    lambda x, y: x * x + y,
)

CASES["calls"] = (
    expand("""func.func private @square(%x: <4>) -> <4> {
      %r = arith.mulf %x, %x : <4>
      return %r : <4>
    }
    func.func @f(%x: <4> SECRET) -> (<4>, <4>) {
      %a = func.call @square(%x) : (<4>) -> <4>
      %b = call @square(%a) : (<4>) -> <4>
      return %a, %b : <4>, <4>
    }"""),
    lambda x: (x**2, x**4),
)
CASES["secret_generics"] = (
    expand("""module {
    func.func @f(%x: !secret.secret<tensor<4xf32>>, %w: <4>) -> !secret.secret<tensor<4xf32>> {
      %two = arith.constant dense<2.0> : <4>
      %hidden = secret.conceal %two : <4> -> !secret.secret<tensor<4xf32>>
      %a = secret.generic(%x: !secret.secret<tensor<4xf32>>, %w: <4>) {
      ^body(%p: <4>, %q: <4>):
        %m = arith.mulf %p, %q : <4>
        secret.yield %m : <4>
      } -> !secret.secret<tensor<4xf32>>
      %b = secret.generic ins(%a, %hidden : !secret.secret<tensor<4xf32>>, !secret.secret<tensor<4xf32>>) {
      ^bb0(%p: <4>, %q: <4>):
        %s = arith.addf %p, %q : <4>
        %d = arith.subf %w, %s : <4>
        secret.yield %d : <4>
      } -> !secret.secret<tensor<4xf32>>
      return %b : !secret.secret<tensor<4xf32>>
    }}"""),
    lambda x, w: w - (x * w + 2),
)
CASES["resources"] = (
    expand("""func.func @f(%x: <2> SECRET) -> <2> {
      %w = arith.constant dense_resource<weights> : <2>
      %r = arith.mulf %x, %w : <2>
      return %r : <2>
    }
    {-# dialect_resources: { builtin: { weights: "0x040000000000C03F000000C0" } } #-}"""),
    lambda x: x * [1.5, -2],
)
