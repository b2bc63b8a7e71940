"""Tabulates what each named `linalg` op computes, and turns a signature into indexing maps.

A signature names the loop that each axis of each operand follows, as in `einsum`. In a windowed op, a spatial axis of
the input follows two loops: the result's, times the stride, plus the window's, times the dilation.
"""

from collections.abc import Sequence

from xdsl.ir.affine import AffineExpr, AffineMap

SPATIAL = "dhw"

CONTRACTIONS = {
    "dot": "k,k->",
    "matvec": "mk,k->m",
    "vecmat": "k,kn->n",
    "matmul": "mk,kn->mn",
    "matmul_transpose_a": "km,kn->mn",
    "matmul_transpose_b": "mk,nk->mn",
    "batch_matvec": "bmk,bk->bm",
    "batch_vecmat": "bk,bkn->bn",
    "batch_matmul": "bmk,bkn->bmn",
    "batch_matmul_transpose_a": "bkm,bkn->bmn",
    "batch_matmul_transpose_b": "bmk,bnk->bmn",
    "batch_reduce_matmul": "bmk,bkn->mn",
}

CONVOLUTIONS = {
    "conv_1d": "w,w->w",
    "conv_2d": "hw,hw->hw",
    "conv_3d": "dhw,dhw->dhw",
    "conv_1d_ncw_fcw": "ncw,fcw->nfw",
    "conv_1d_nwc_wcf": "nwc,wcf->nwf",
    "conv_2d_nchw_fchw": "nchw,fchw->nfhw",
    "conv_2d_nhwc_hwcf": "nhwc,hwcf->nhwf",
    "conv_2d_nhwc_fhwc": "nhwc,fhwc->nhwf",
    "conv_2d_ngchw_fgchw": "ngchw,fgchw->ngfhw",
    "conv_2d_ngchw_gfchw": "ngchw,gfchw->ngfhw",
    "conv_2d_nhwgc_gfhwc": "nhwgc,gfhwc->nhwgf",
    "depthwise_conv_1d_ncw_cw": "ncw,cw->ncw",
    "depthwise_conv_1d_nwc_wc": "nwc,wc->nwc",
    "depthwise_conv_2d_nchw_chw": "nchw,chw->nchw",
    "depthwise_conv_2d_nhwc_hwc": "nhwc,hwc->nhwc",
    "depthwise_conv_2d_nhwc_hwcm": "nhwc,hwcm->nhwcm",
}

# The second operand of a pooling op only gives the window's shape.
POOLINGS = {
    f"pooling_{axes}_{combiner}": f"{axes},{window}->{axes}"
    for axes, window in [("ncw", "w"), ("nwc", "w"), ("nchw", "hw"), ("nhwc", "hw")]
    for combiner in ("sum", "max", "min")
}

WINDOWED = CONVOLUTIONS | POOLINGS

# The number of inputs of each elementwise op.
ELEMENTWISE = {
    **dict.fromkeys(("add", "sub", "mul", "div", "max", "min"), 2),
    **dict.fromkeys(("copy", "square", "negf", "abs", "exp", "log", "sqrt", "tanh"), 1),
}


def contraction_maps(signature: str) -> list[AffineMap]:
    """Returns the indexing maps of the inputs and the result. The result's loops come first."""
    inputs, result = signature.split("->")
    loops = list(dict.fromkeys(result + inputs.replace(",", "")))
    return [projection([loops.index(loop) for loop in axes], len(loops)) for axes in (*inputs.split(","), result)]


def window_maps(signature: str, strides: Sequence[int], dilations: Sequence[int]) -> list[AffineMap]:
    inputs, result = signature.split("->")
    image, window = inputs.split(",")
    spatial = [axis for axis in image if axis in SPATIAL]
    window = "".join(axis.upper() if axis in SPATIAL else axis for axis in window)
    loops = {name: AffineExpr.dimension(number) for number, name in enumerate(dict.fromkeys(result + window))}
    sliding = {
        axis: loops[axis] * stride + loops[axis.upper()] * dilation
        for axis, stride, dilation in zip(spatial, strides, dilations, strict=True)
    }
    operands = [(image, loops | sliding), (window, loops), (result, loops)]
    return [AffineMap(len(loops), 0, tuple(follows[axis] for axis in axes)) for axes, follows in operands]


def projection(loops: Sequence[int], count: int) -> AffineMap:
    """Returns the map whose axis `a` follows loop `loops[a]` of `count` loops."""
    return AffineMap(count, 0, tuple(AffineExpr.dimension(loop) for loop in loops))
