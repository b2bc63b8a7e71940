// RUN: layout-search{slots=16}

// The client packs copies of the vector, so that each slot does one of the 16 products. Two folds then add them up.
// CHECK: tensor_ext.layout = dense<[0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3]>
// CHECK: tensor_ext.contract {{.*}} {tensor_ext.layout = affine_map<(d0) -> (d0)>}
func.func @f(%w: tensor<4x4xf32>, %x: tensor<4xf32> {secret.secret}) -> tensor<4xf32> {
  %zero = arith.constant dense<0.0> : tensor<4xf32>
  %r = linalg.matvec ins(%w, %x : tensor<4x4xf32>, tensor<4xf32>) outs(%zero : tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}
