// RUN: merge-linear-maps

// The scales go into the weights, and the offsets into a bias.
// CHECK: arith.constant dense<{{\[}}[2, 6], [6, 12]]>
// CHECK-NEXT: tensor_ext.contract
// CHECK-NEXT: arith.constant dense<[8, 18]>
// CHECK-NEXT: arith.addi
// CHECK-NEXT: secret.yield
func.func @f(%x: tensor<2xi32> {secret.secret}) -> tensor<2xi32> {
  %ones = arith.constant dense<1> : tensor<2xi32>
  %scales = arith.constant dense<[2, 3]> : tensor<2xi32>
  %w = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %zero = arith.constant dense<0> : tensor<2xi32>
  %shifted = arith.addi %x, %ones : tensor<2xi32>
  %scaled = arith.muli %shifted, %scales : tensor<2xi32>
  %r = linalg.matvec ins(%w, %scaled : tensor<2x2xi32>, tensor<2xi32>) outs(%zero : tensor<2xi32>) -> tensor<2xi32>
  return %r : tensor<2xi32>
}
