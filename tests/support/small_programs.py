"""Small MLIR programs, and a way to run passes on them as `slotwise opt` does."""

from pathlib import Path

from slotwise.cli.opt import parse_passes
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.dialects.syntax import context, parse

NETWORK = """
func.func @f(%w: tensor<8x8xT>, %x: tensor<8xT> {secret.secret}) -> tensor<8xT> {
  %zero = arith.constant dense<ZERO> : tensor<8xT>
  %h = linalg.matvec ins(%w, %x : tensor<8x8xT>, tensor<8xT>) outs(%zero : tensor<8xT>) -> tensor<8xT>
  %r = arith.MUL %h, %h : tensor<8xT>
  return %r : tensor<8xT>
}
"""
INTEGERS = NETWORK.replace("xT", "xi32").replace("ZERO", "0").replace("MUL", "muli")
FLOATS = NETWORK.replace("xT", "xf32").replace("ZERO", "0.0").replace("MUL", "mulf")
DEEP = (Path(__file__).parents[1] / "compiler/passes/place_bootstraps.mlir").read_text()
LOOKUP = """
func.func @f(%x: tensor<8xi32> {secret.secret}) -> tensor<8xi32> {
  %zero = arith.constant dense<0> : tensor<8xi32>
  %r = arith.maxsi %x, %zero : tensor<8xi32>
  return %r : tensor<8xi32>
}
"""


def pack(slots):
    return f"layout-propagation{{slots={slots}}},to-ciphertext-tensors{{slots={slots}}}"


def run_passes(text, passes):
    module = parse(text, "f.mlir")
    for each in parse_passes(passes):
        each.apply(context(), module)
        module.verify()
    return entry_function(module)
