// RUN: layout-propagation{slots=16},to-ciphertext-tensors{slots=16},use-both-rows,use-both-rows,to-rlwe{scheme=bfv hoist=true},fuse-rotations,alloc-to-inplace
// RUN: layout-propagation{slots=16},to-ciphertext-tensors{slots=16},use-both-rows,to-rlwe{scheme=bgv hoist=true},fuse-rotations

// Four folds become two of radix 4. Shifts from 8 up swap the rows.
// CHECK:      rlwe.relinearize
// CHECK-NEXT: rlwe.rotate_sum by [0, 4, 8, 12]{{.*}}slots.two_rows
// CHECK-NEXT: rlwe.rotate_sum by [0, 1, 2, 3]
// CHECK-NEXT: func.return
func.func @dot(%a: tensor<16xi32> {secret.secret}, %b: tensor<16xi32> {secret.secret}) -> tensor<i32> {
  %zero = arith.constant dense<0> : tensor<i32>
  %r = linalg.dot ins(%a, %b : tensor<16xi32>, tensor<16xi32>) outs(%zero : tensor<i32>) -> tensor<i32>
  return %r : tensor<i32>
}
