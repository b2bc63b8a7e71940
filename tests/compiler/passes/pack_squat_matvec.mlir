// RUN: layout-propagation{slots=16},to-ciphertext-tensors{slots=16}

// Two rows take two diagonals, and the eight columns are then folded down to two.
// CHECK:      func.func @f(%[[W:.*]]: tensor<2x8xf32>, %[[X:.*]]: !slots.vector<16>) -> !slots.vector<16>
// CHECK-NOT:  secret.generic
// CHECK:      %[[TABLE:.*]] = tensor_ext.gather %[[W]] at dense<{{\[\[}}0, 9, 2, 11, 4, 13, 6, 15], [1, 10, 3, 12, 5, 14, 7, 8]]>
// CHECK-NEXT: slots.linear_transform %[[TABLE]](%[[X]]) sources [0, 0] shifts [0, 1]
// CHECK-NEXT: slots.rotate %{{.*}} by 4
// CHECK-NEXT: slots.add
// CHECK-NEXT: slots.rotate %{{.*}} by 2
// CHECK-NEXT: slots.add
// CHECK-NEXT: func.return
func.func @f(%w: tensor<2x8xf32>, %x: tensor<8xf32> {secret.secret}) -> tensor<2xf32> {
  %zero = arith.constant dense<0.0> : tensor<2xf32>
  %r = linalg.matvec ins(%w, %x : tensor<2x8xf32>, tensor<8xf32>) outs(%zero : tensor<2xf32>) -> tensor<2xf32>
  return %r : tensor<2xf32>
}
