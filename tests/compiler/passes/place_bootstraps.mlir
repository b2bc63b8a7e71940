// RUN: layout-propagation{slots=16},to-ciphertext-tensors{slots=16},place-bootstraps{levels=2},to-rlwe,alloc-to-inplace
// RUN: layout-propagation{slots=16},to-ciphertext-tensors{slots=16},place-bootstraps{levels=1},place-bootstraps{levels=2},to-rlwe

// Five products take one bootstrap: two come before it, and a result needs no level for its last. The residual %a has
// one level left, and is added with none, so it is not bootstrapped.
// CHECK:         func.func @f({{.*}}level = 2
// CHECK-COUNT-2: rlwe.mul {{%}}
// CHECK:         rlwe.bootstrap {{.*}}<level = 0, scale = 2, degree = 1>) -> !rlwe.ciphertext<level = 2, scale = 2, degree = 1>
// CHECK-NOT:     rlwe.bootstrap
// CHECK:         func.return
func.func @f(%x: tensor<16xf64> {secret.secret}) -> tensor<16xf64> {
  %a = arith.mulf %x, %x : tensor<16xf64>
  %b = arith.mulf %a, %a : tensor<16xf64>
  %s = arith.addf %b, %x : tensor<16xf64>
  %c = arith.mulf %s, %s : tensor<16xf64>
  %t = arith.subf %c, %x : tensor<16xf64>
  %d = arith.mulf %t, %t : tensor<16xf64>
  %u = arith.addf %d, %a : tensor<16xf64>
  %r = arith.mulf %u, %u : tensor<16xf64>
  return %r : tensor<16xf64>
}
