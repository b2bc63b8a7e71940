// RUN: layout-propagation

// A slice stays where it is, so it keeps the period of the whole.
// CHECK: tensor_ext.gather {{.*}} {tensor_ext.layout = affine_map<(d0) -> (d0 * 2 + 1)>, tensor_ext.layout_period = 128 : i64}
func.func @f(%x: tensor<100xf32> {secret.secret}) -> tensor<3xf32> {
  %r = tensor.extract_slice %x[1] [3] [2] : tensor<100xf32> to tensor<3xf32>
  return %r : tensor<3xf32>
}
