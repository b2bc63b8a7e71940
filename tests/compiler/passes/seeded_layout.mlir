// RUN: layout-search{slots=8}
// RUN: wrap-generic,rotom-seed-layout{n=8},layout-search{slots=8}

// Both arguments would be row-major. The seed on the first makes it column-major, and that on the second offers the
// same among others. Nothing then has to move.
// CHECK: func.func @f
// CHECK-SAME: tensor_ext.layout = affine_map<(d0, d1) -> (d0 + d1 * 2)>
// CHECK-SAME: tensor_ext.layout = affine_map<(d0, d1) -> (d0 + d1 * 2)>
// CHECK-NOT: convert_layout
// CHECK: arith.addi {{.*}}tensor_ext.layout = affine_map<(d0, d1) -> (d0 + d1 * 2)>
#rows = #rotom.layout<n = 8, dims = [[0:2:1], [1:4:1]]>
#columns = #rotom.layout<n = 8, dims = [[1:4:1], [0:2:1]]>
func.func @f(
    %x: tensor<2x4xi32> {secret.secret, rotom.seed = #rotom.seed<layouts = [#columns]>},
    %y: tensor<2x4xi32> {secret.secret, rotom.seed = #rotom.seed<layouts = [#rows, #columns]>}) -> tensor<2x4xi32> {
  %r = arith.addi %x, %y : tensor<2x4xi32>
  return %r : tensor<2x4xi32>
}
