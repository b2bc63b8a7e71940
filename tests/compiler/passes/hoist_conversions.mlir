// RUN: layout-propagation,hoist-conversions

// The baseline converts %z to the layout of the transpose. That moves back through the product and the sum, into the
// packing of %y and the layout of the weights.
// CHECK: %y: !secret.secret<tensor<4x4xf32>> {tensor_ext.layout = affine_map<(d0, d1) -> (d0 + d1 * 4)>}
// CHECK-NOT: convert_layout
// CHECK: tensor_ext.assign_layout %w {tensor_ext.layout = affine_map<(d0, d1) -> (d0 + d1 * 4)>}
// CHECK-NOT: convert_layout
// CHECK: return
func.func @f(%x: tensor<4x4xf32> {secret.secret}, %y: tensor<4x4xf32> {secret.secret}, %w: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %empty = tensor.empty() : tensor<4x4xf32>
  %t = linalg.transpose ins(%x : tensor<4x4xf32>) outs(%empty : tensor<4x4xf32>) permutation = [1, 0]
  %shifted = arith.addf %y, %w : tensor<4x4xf32>
  %z = arith.mulf %shifted, %shifted : tensor<4x4xf32>
  %r = arith.addf %t, %z : tensor<4x4xf32>
  return %r : tensor<4x4xf32>
}
