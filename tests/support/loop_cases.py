"""MLIR loops and branches, each with its meaning in NumPy and the most rotations and levels that it may take."""

import numpy as np

from tests.support.mlir_cases import expand

LOOP_CASES = {}

INDICES = "\n".join(f"%c{number} = arith.constant {number} : index" for number in (0, 1, 2, 8))


def case(name, arguments, result, body, reference, rotations, depth, before=""):
    """The body leaves the result in %r. It may use %zero, %c0, %c1, %c2 and %c8."""
    head = f"{before}\nfunc.func @f({arguments}) -> {result} {{\n{INDICES}\n%zero = arith.constant 0.0 : f32"
    LOOP_CASES[name] = expand(f"{head}\n{body}\nreturn %r : {result}\n}}\n"), reference, rotations, depth


case(
    "sum_under_a_secret_condition",
    "%a: <32> SECRET, %bits: tensor<32xi1> SECRET",
    "f32",
    """%r = affine.for %i = 0 to 32 iter_args(%sum = %zero) -> f32 {
      %bit = tensor.extract %bits[%i] : tensor<32xi1>
      %x = tensor.extract %a[%i] : <32>
      %next = scf.if %bit -> f32 {
        %more = arith.addf %sum, %x : f32
        scf.yield %more : f32
      } else {
        %less = arith.subf %sum, %x : f32
        scf.yield %less : f32
      }
      affine.yield %next : f32
    }""",
    lambda a, bits: np.where(bits, a, -a).sum(),
    5,
    1,
)
case(
    "write_under_a_secret_condition",
    "%a: <8> SECRET, %p: tensor<8xi1> SECRET, %q: tensor<8xi1> SECRET",
    "<8>",
    """%true = arith.constant true
    %r = scf.for %i = %c0 to %c8 step %c1 iter_args(%out = %a) -> <8> {
      %x = tensor.extract %p[%i] : tensor<8xi1>
      %y = tensor.extract %q[%i] : tensor<8xi1>
      %not = arith.xori %y, %true : i1
      %either = arith.ori %x, %not : i1
      %next = scf.if %either -> (<8>) {
        %cleared = tensor.insert %zero into %out[%i] : <8>
        scf.yield %cleared : <8>
      } else {
        scf.yield %out : <8>
      }
      scf.yield %next : <8>
    }""",
    lambda a, p, q: np.where(p | ~q, 0, a),
    0,
    2,
)
case(
    "branch_on_whole_tensors",
    "%a: <8> SECRET, %p: i1 SECRET, %q: i1",
    "<8>",
    """%differ = arith.xori %p, %q : i1
    %bit = arith.andi %differ, %p : i1
    %r = scf.if %bit -> (<8>) {
      %square = arith.mulf %a, %a : <8>
      scf.yield %square : <8>
    } else {
      scf.yield %a : <8>
    }""",
    lambda a, p, q: a * a if p and not q else a,
    0,
    3,
)
case(
    "guarded_neighbours",
    "%a: <20> SECRET",
    "<20>",
    """%r = affine.for %i = 0 to 20 iter_args(%out = %a) -> <20> {
      %y = affine.for %k = -1 to 2 iter_args(%sum = %zero) -> f32 {
        %next = affine.if affine_set<(i, k)[one] : (i + k >= 0, i + k + one <= 20)>(%i, %k)[%c1] -> f32 {
          %at = arith.addi %i, %k : index
          %x = tensor.extract %a[%at] : <20>
          %more = arith.addf %sum, %x : f32
          affine.yield %more : f32
        } else {
          affine.yield %sum : f32
        }
        affine.yield %next : f32
      }
      %stored = tensor.insert %y into %out[%i] : <20>
      affine.yield %stored : <20>
    }""",
    lambda a: np.convolve(a, [1, 1, 1], "same"),
    2,
    0,
)
case(
    "tiles",
    "%a: <30> SECRET",
    "f32",
    """%r = affine.for %tile = 0 to 30 step 8 iter_args(%outer = %zero) -> f32 {
      %first = affine.max map<(t) -> (t, 0)>(%tile)
      %end = affine.min map<(t) -> (t + 8, 30)>(%tile)
      %part = scf.for %i = %first to %end step %c1 iter_args(%sum = %outer) -> f32 {
        %x = tensor.extract %a[%i] : <30>
        %term = func.call @square(%x) : (f32) -> f32
        %next = arith.addf %sum, %term : f32
        scf.yield %next : f32
      }
      affine.yield %part : f32
    }""",
    lambda a: a @ a,
    5,
    1,
    before="func.func private @square(%x: f32) -> f32 {\n%y = arith.mulf %x, %x : f32\nreturn %y : f32\n}",
)
case(
    "rows_by_linalg",
    "%w: <8x16>, %x: <16> SECRET",
    "<8>",
    """%empty = tensor.empty() : <8>
    %none = arith.constant dense<0.0> : <>
    %r = scf.for %i = %c0 to %c8 step %c1 iter_args(%out = %empty) -> <8> {
      %row = tensor.extract_slice %w[%i, 0] [1, 16] [1, 1] : <8x16> to <16>
      %dot = linalg.dot ins(%row, %x : <16>, <16>) outs(%none : <>) -> <>
      %y = tensor.extract %dot[] : <>
      %next = tensor.insert %y into %out[%i] : <8>
      scf.yield %next : <8>
    }""",
    np.matmul,
    5,
    1,
)
case(
    "carried_index",
    "%a: <16> SECRET",
    "f32",
    """%both:2 = scf.for %i = %c0 to %c8 step %c1 iter_args(%sum = %zero, %at = %c1) -> (f32, index) {
      %x = tensor.extract %a[%at] : <16>
      %next = arith.addf %sum, %x : f32
      %further = arith.addi %at, %c2 : index
      scf.yield %next, %further : f32, index
    }
    %r = arith.addf %both#0, %zero : f32""",
    lambda a: a[1::2].sum(),
    4,
    1,
)
case(
    "rotations_in_a_loop",
    "%a: <64> SECRET",
    "<64>",
    """%r = affine.for %k = 1 to 64 iter_args(%sum = %a) -> <64> {
      %moved = tensor_ext.rotate %a, %k : <64>, index
      %next = arith.addf %sum, %moved : <64>
      affine.yield %next : <64>
    }""",
    lambda a: np.full(64, a.sum()),
    6,
    0,
)
case(
    "recurrence_of_products",
    "%a: <4> SECRET",
    "f32",
    """%r = affine.for %i = 0 to 4 iter_args(%y = %zero) -> f32 {
      %x = tensor.extract %a[%i] : <4>
      %square = arith.mulf %y, %y : f32
      %next = arith.subf %x, %square : f32
      affine.yield %next : f32
    }""",
    lambda a: a[3] - (a[2] - (a[1] - a[0] ** 2) ** 2) ** 2,
    3,
    3,
)
case(
    "no_iterations",
    "%a: <4> SECRET",
    "<4>",
    """affine.for %i = 0 to 4 { }
    %r = scf.for %i = %c8 to %c2 step %c1 iter_args(%out = %a) -> <4> {
      %next = tensor.insert %zero into %out[%i] : <4>
      scf.yield %next : <4>
    }""",
    lambda a: a,
    0,
    0,
)
case(
    "guarded_division",
    "%a: <8> SECRET",
    "f32",
    """%r = affine.for %i = 0 to 8 iter_args(%sum = %zero) -> f32 {
      %large = arith.cmpi sgt, %i, %c1 : index
      %next = scf.if %large -> f32 {
        %at = arith.divui %c8, %i : index
        %x = tensor.extract %a[%at] : <8>
        %more = arith.addf %sum, %x : f32
        scf.yield %more : f32
      } else {
        scf.yield %sum : f32
      }
      affine.yield %next : f32
    }""",
    lambda a: a[8 // np.arange(2, 8)].sum(),
    3,
    1,
)
case(
    "secret_types_in_the_loop",
    "%a: !secret.secret<tensor<8xf32>>",
    "!secret.secret<f32>",
    """%start = secret.conceal %zero : f32 -> !secret.secret<f32>
    %r = affine.for %i = 0 to 8 iter_args(%sum = %start) -> !secret.secret<f32> {
      %next = secret.generic(%a: !secret.secret<tensor<8xf32>>, %sum: !secret.secret<f32>) {
      ^body(%plain: <8>, %total: f32):
        %x = tensor.extract %plain[%i] : <8>
        %more = arith.addf %total, %x : f32
        secret.yield %more : f32
      } -> !secret.secret<f32>
      affine.yield %next : !secret.secret<f32>
    }""",
    np.sum,
    3,
    0,
)

for op, reference in (("andi", np.all), ("ori", np.any), ("xori", lambda bits: bits.sum() % 2)):
    case(
        f"{op}_of_many_bits",
        "%p: tensor<32xi1> SECRET, %q: tensor<32xi1> SECRET",
        "i32",
        f"""%start = arith.constant {"true" if op == "andi" else "false"}
        %all = affine.for %i = 0 to 32 iter_args(%so_far = %start) -> i1 {{
          %x = tensor.extract %p[%i] : tensor<32xi1>
          %next = arith.{op} %so_far, %x : i1
          affine.yield %next : i1
        }}
        %a = tensor.extract %q[%c0] : tensor<32xi1>
        %bit = arith.select %a, %all, %start : i1
        %r = arith.extui %bit : i1 to i32""",
        lambda p, q, op=op, reference=reference: np.int32(reference(p) if q[0] else op == "andi"),
        8,
        8,
    )
case(
    "indices_from_a_generated_table",
    "%a: <8> SECRET",
    "f32",
    """%table = tensor.generate {
    ^body(%k: index):
      %odd = affine.apply map<(k) -> (k * 2 + 1)>(%k)
      tensor.yield %odd : index
    } : tensor<4xindex>
    %r = affine.for %i = 0 to 4 iter_args(%sum = %zero) -> f32 {
      %at = tensor.extract %table[%i] : tensor<4xindex>
      %x = tensor.extract %a[%at] : <8>
      %next = arith.addf %sum, %x : f32
      affine.yield %next : f32
    }""",
    lambda a: a[1::2].sum(),
    3,
    1,
)
