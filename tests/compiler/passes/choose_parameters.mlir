// RUN: layout-propagation{slots=4096},to-ciphertext-tensors{slots=4096},choose-parameters{low=-9 high=9 tolerance=0.01}

// 4096 slots take the ring of degree 8192. The scales are those of the primes, and no longer nominal.
// CHECK:      func.func @cube({{.*}}rlwe.parameters = #rlwe.parameters<ckks, n = 8192, full = false, q = [{{[0-9, ]+}}], p = [{{[0-9]*}}], t = 0
// CHECK-NEXT: rlwe.mul {{.*}}scale = {{[0-9.e+]{10,}[,]}} degree = 2>
// CHECK-NEXT: rlwe.relinearize
// CHECK-NEXT: rlwe.rescale
// CHECK:      rlwe.mul
// CHECK:      func.return
func.func @cube(%x: tensor<4xf32> {secret.secret}) -> tensor<4xf32> {
  %a = arith.mulf %x, %x : tensor<4xf32>
  %r = arith.mulf %a, %x : tensor<4xf32>
  return %r : tensor<4xf32>
}
