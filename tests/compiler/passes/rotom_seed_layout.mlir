// RUN: wrap-generic,rotom-seed-layout{n=8}

// A 4x4 tensor has four seeds, secret or public. A vector of 3 is padded to 4, and repeated.
// CHECK: func.func
// CHECK-SAME{LITERAL}: !secret.secret<tensor<4x4xf32>> {rotom.seed = #rotom.seed<layouts = [#rotom.layout<n = 8, dims = [[0:2:2] | [0:2:1], [1:4:1]]>, #rotom.layout<n = 8, dims = [[0:2:2] | [1:4:1], [0:2:1]]>, #rotom.layout<n = 8, dims = [[1:2:2] | [0:4:1], [1:2:1]]>, #rotom.layout<n = 8, dims = [[1:2:2] | [1:2:1], [0:4:1]]>]>}
// CHECK-SAME: tensor<4x4xf32> {rotom.seed = #rotom.seed
// CHECK-SAME{LITERAL}: tensor<3xf32> {rotom.seed = #rotom.seed<layouts = [#rotom.layout<n = 8, dims = [[R:2:1], [0:4:1]]>]>}
// CHECK-NEXT: secret.generic({{.*}} {rotom.seed = #rotom.seed
// CHECK: arith.addf {{.*}} {rotom.seed = #rotom.seed
func.func @f(%x: tensor<4x4xf32> {secret.secret}, %y: tensor<4x4xf32>, %z: tensor<3xf32>) -> tensor<4x4xf32> {
  %r = arith.addf %x, %y : tensor<4x4xf32>
  return %r : tensor<4x4xf32>
}
