// RUN: vectorize-loops

// The summed loop is outermost, and each term is added into the result. It is still one contract.
// CHECK: func.func
// CHECK-NEXT: tensor_ext.gather %b
// CHECK-NEXT: tensor_ext.contract "ac,bc->ab" %a,
// CHECK-NEXT: return
func.func @f(%a: tensor<3x5xf32> {secret.secret}, %b: tensor<5x4xf32>) -> tensor<3x4xf32> {
  %zero = arith.constant dense<0.0> : tensor<3x4xf32>
  %r = affine.for %k = 0 to 5 iter_args(%c0 = %zero) -> tensor<3x4xf32> {
    %rows = affine.for %i = 0 to 3 iter_args(%c1 = %c0) -> tensor<3x4xf32> {
      %row = affine.for %j = 0 to 4 iter_args(%c2 = %c1) -> tensor<3x4xf32> {
        %x = tensor.extract %a[%i, %k] : tensor<3x5xf32>
        %y = tensor.extract %b[%k, %j] : tensor<5x4xf32>
        %old = tensor.extract %c2[%i, %j] : tensor<3x4xf32>
        %term = arith.mulf %x, %y : f32
        %new = arith.addf %old, %term : f32
        %next = tensor.insert %new into %c2[%i, %j] : tensor<3x4xf32>
        affine.yield %next : tensor<3x4xf32>
      }
      affine.yield %row : tensor<3x4xf32>
    }
    affine.yield %rows : tensor<3x4xf32>
  }
  return %r : tensor<3x4xf32>
}
