// RUN: layout-propagation{slots=8},implement-shift-network{slots=8},to-ciphertext-tensors{slots=8}

// A permutation across two ciphertexts. Each round shifts by one power of two, or not at all.
// CHECK: func.func
// CHECK-NOT: {{shifts = array<i64[^>]* [3567][,>]|by [3567] }}
// CHECK: slots.linear_transform
// CHECK-NOT: {{shifts = array<i64[^>]* [3567][,>]|by [3567] }}
// CHECK: return
func.func @f(%x: tensor<16xi32> {secret.secret}) -> tensor<16xi32> {
  %mixed = tensor_ext.gather %x at dense<[11, 2, 7, 14, 0, 9, 4, 13, 6, 15, 1, 10, 5, 8, 3, 12]> : tensor<16xi32> : (tensor<16xi32>) -> tensor<16xi32>
  %r = arith.addi %x, %mixed : tensor<16xi32>
  return %r : tensor<16xi32>
}
