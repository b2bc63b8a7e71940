// RUN: layout-propagation,to-ciphertext-tensors,to-rlwe{scheme=bgv}

// The sum of two products is relinearised and rescaled once, and the last product is only decrypted.
// CHECK:      rlwe.mul {{.*}} -> !rlwe.ciphertext<level = 1, scale = 1, degree = 2>
// CHECK-NEXT: rlwe.mul
// CHECK-NEXT: rlwe.add
// CHECK-NEXT: rlwe.relinearize
// CHECK-NEXT: rlwe.rescale {{.*}} -> !rlwe.ciphertext<level = 0, scale = 1, degree = 1>
// CHECK-NEXT: rlwe.mul
// CHECK-NEXT: func.return
func.func @f(%x: i32 {secret.secret}, %y: i32 {secret.secret}) -> i32 {
  %a = arith.muli %x, %x : i32
  %b = arith.muli %y, %y : i32
  %s = arith.addi %a, %b : i32
  %r = arith.muli %s, %s : i32
  return %r : i32
}
