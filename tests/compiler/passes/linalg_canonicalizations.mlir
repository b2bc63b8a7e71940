// RUN: linalg-canonicalizations

// CHECK-NOT:  linalg.transpose
// CHECK:      arith.constant dense<{{\[\[}}1, 4], [2, 5], [3, 6]]>
// CHECK-NEXT: arith.addi %{{.*}}, %m : tensor<3x2xi32>
// CHECK-NEXT: linalg.vecmat ins(%v, %{{.*}} : tensor<3xi32>, tensor<3x2xi32>)
func.func @f(%m: tensor<3x2xi32>, %v: tensor<3xi32>, %init: tensor<2xi32>) -> tensor<2xi32> {
  %c = arith.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %t = linalg.transpose ins(%c : tensor<2x3xi32>) outs(%m : tensor<3x2xi32>) permutation = [1, 0]
  %s = linalg.map { arith.addi } ins(%t, %m : tensor<3x2xi32>, tensor<3x2xi32>) outs(%m : tensor<3x2xi32>)
  %e = tensor.empty() : tensor<2x3xi32>
  %u = linalg.transpose ins(%s : tensor<3x2xi32>) outs(%e : tensor<2x3xi32>) permutation = [1, 0]
  %r = linalg.matvec ins(%u, %v : tensor<2x3xi32>, tensor<3xi32>) outs(%init : tensor<2xi32>) -> tensor<2xi32>
  return %r : tensor<2xi32>
}
