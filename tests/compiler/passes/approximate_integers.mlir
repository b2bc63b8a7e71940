// RUN: approximate{low=-9.0 high=9.0}

// A comparison of two integers is a table of their difference.
// CHECK: %[[D:\w+]] = arith.subi
// CHECK-NEXT: tensor_ext.lookup %[[D]] in dense<[0, 0, {{.*}}, 1, 1]> : tensor<37xi64> from -18
func.func @f(%x: tensor<8xi16> {secret.secret}, %y: tensor<8xi16> {secret.secret}) -> tensor<8xi1> {
  %r = arith.cmpi sgt, %x, %y : tensor<8xi16>
  return %r : tensor<8xi1>
}
