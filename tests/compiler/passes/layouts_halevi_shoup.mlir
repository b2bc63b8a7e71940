// RUN: secretize,wrap-generic,drop-unit-dims,canonicalize,cse,linalg-canonicalizations,layout-propagation

// The product keeps the vector's layout, and the bias is packed to match.
// CHECK:      func.func @f(%x: !secret.secret<tensor<1x4xf32>> {tensor_ext.layout = affine_map<(d0, d1) -> (d1)>})
// CHECK-NOT:  convert_layout
// CHECK:      %[[PRODUCT:.*]] = tensor_ext.contract "b,ab->a" {{.*}}affine_map<(d0) -> (d0)>
// CHECK:      %[[BIAS:.*]] = tensor_ext.assign_layout %{{.*}} {tensor_ext.layout = affine_map<(d0) -> (d0)>}
// CHECK-NEXT: arith.addf %[[BIAS]], %[[PRODUCT]]
// CHECK-NOT:  convert_layout
// CHECK:      } -> (!secret.secret<tensor<1x4xf32>> {tensor_ext.layout = affine_map<(d0, d1) -> (d1)>})
func.func @f(%x: tensor<1x4xf32>) -> tensor<1x4xf32> {
  %w = arith.constant dense<[[1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0], [9.0, 1.5, 2.5, 3.5], [4.5, 5.5, 6.5, 7.5]]> : tensor<4x4xf32>
  %bias = arith.constant dense<[[0.5, 0.25, -1.0, 2.0]]> : tensor<1x4xf32>
  %r = linalg.matmul ins(%x, %w : tensor<1x4xf32>, tensor<4x4xf32>) outs(%bias : tensor<1x4xf32>) -> tensor<1x4xf32>
  return %r : tensor<1x4xf32>
}
