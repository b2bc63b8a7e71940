// RUN: drop-unit-dims

// CHECK:      tensor.collapse_shape %row {{.*}} : tensor<1x4xf32> into tensor<4xf32>
// CHECK:      %[[V:.*]] = linalg.vecmat
// CHECK-NEXT: tensor.expand_shape %[[V]] {{.*}} : tensor<3xf32> into tensor<1x3xf32>
// CHECK:      %[[W:.*]] = linalg.matvec
// CHECK-NEXT: tensor.expand_shape %[[W]] {{.*}} : tensor<4xf32> into tensor<4x1xf32>
// CHECK-NOT:  linalg.matmul
func.func @f(%row: tensor<1x4xf32>, %m: tensor<4x3xf32>, %column: tensor<3x1xf32>, %a: tensor<1x3xf32>,
             %b: tensor<4x1xf32>) -> (tensor<1x3xf32>, tensor<4x1xf32>) {
  %0 = linalg.matmul ins(%row, %m : tensor<1x4xf32>, tensor<4x3xf32>) outs(%a : tensor<1x3xf32>) -> tensor<1x3xf32>
  %1 = linalg.matmul ins(%m, %column : tensor<4x3xf32>, tensor<3x1xf32>) outs(%b : tensor<4x1xf32>) -> tensor<4x1xf32>
  return %0, %1 : tensor<1x3xf32>, tensor<4x1xf32>
}
