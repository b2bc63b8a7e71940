// RUN: to-tensor-ext,balance-products

// The square root of 0.25 goes into the weights and the bias.
// CHECK: arith.constant dense<[5.000000e-01, 1.000000e+00]>
// CHECK-NEXT: arith.constant dense<{{\[}}[2.500000e-01, 7.500000e-01], [1.250000e+00, 1.750000e+00]]>
// CHECK-NEXT: tensor_ext.contract
// CHECK-NEXT: %[[H:\w+]] = arith.addf
// CHECK-NEXT: arith.mulf %[[H]], %[[H]]
// CHECK-NEXT: secret.yield
func.func @f(%x: tensor<2xf64> {secret.secret}) -> tensor<2xf64> {
  %w = arith.constant dense<[[0.5, 1.5], [2.5, 3.5]]> : tensor<2x2xf64>
  %b = arith.constant dense<[1.0, 2.0]> : tensor<2xf64>
  %c = arith.constant dense<0.25> : tensor<2xf64>
  %h = linalg.matvec ins(%w, %x : tensor<2x2xf64>, tensor<2xf64>) outs(%b : tensor<2xf64>) -> tensor<2xf64>
  %square = arith.mulf %h, %h : tensor<2xf64>
  %r = arith.mulf %c, %square : tensor<2xf64>
  return %r : tensor<2xf64>
}
