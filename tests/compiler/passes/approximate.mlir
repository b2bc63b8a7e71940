// RUN: approximate{low=-9.0 high=9.0 tolerance=1.0e-07}

// The whole sigmoid is one series.
// CHECK-NOT: math.exp
// CHECK: %[[R:\w+]] = tensor_ext.polynomial %{{\w+}} scale {{.*}} sources [0] factors [-1] series
// CHECK-NEXT: secret.yield %[[R]]
func.func @f(%x: tensor<4xf64> {secret.secret}) -> tensor<4xf64> {
  %one = arith.constant dense<1.0> : tensor<4xf64>
  %minus = arith.negf %x : tensor<4xf64>
  %e = math.exp %minus : tensor<4xf64>
  %sum = arith.addf %one, %e : tensor<4xf64>
  %r = arith.divf %one, %sum : tensor<4xf64>
  return %r : tensor<4xf64>
}
