// RUN: layout-propagation{slots=8},to-ciphertext-tensors{slots=8},to-rlwe{scheme=bgv},alloc-to-inplace

// The product overwrites the first argument, and every rotation goes to the second, which is dead by then.
// CHECK:      func.func @dot([[A:%\w+]]: {{[^%]*}} [[B:%\w+]]:
// CHECK-NEXT: [[P:%\w+]] = rlwe.mul [[A]], [[B]] into [[A]]
// CHECK-NEXT: [[S:%\w+]] = rlwe.relinearize [[P]] into [[P]]
// CHECK-NEXT: [[R:%\w+]] = rlwe.rotate [[S]] by [4] into [[B]]
// CHECK-NEXT: [[T:%\w+]] = rlwe.add [[S]], [[R]] into [[S]]
// CHECK-NEXT: rlwe.rotate [[T]] by [2] into [[R]]
// CHECK-NOT:  rlwe.alloc
func.func @dot(%a: tensor<8xi32> {secret.secret}, %b: tensor<8xi32> {secret.secret}) -> tensor<i32> {
  %zero = arith.constant dense<0> : tensor<i32>
  %r = linalg.dot ins(%a, %b : tensor<8xi32>, tensor<8xi32>) outs(%zero : tensor<i32>) -> tensor<i32>
  return %r : tensor<i32>
}
