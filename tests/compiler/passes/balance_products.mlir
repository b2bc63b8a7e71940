// RUN: wrap-generic,balance-products

// The constants are multiplied in the clear and join a fresh argument, and x * x * x * x is two squarings.
// CHECK: (%[[X:\w+]]: f64, %[[Y:\w+]]: f64):
// CHECK-NEXT: %[[C:\w+]] = arith.constant 1.250000e-01
// CHECK-NEXT: %[[CY:\w+]] = arith.mulf %[[Y]], %[[C]]
// CHECK-NEXT: %[[X2:\w+]] = arith.mulf %[[X]], %[[X]]
// CHECK-NEXT: %[[X4:\w+]] = arith.mulf %[[X2]], %[[X2]]
// CHECK-NEXT: %[[R:\w+]] = arith.mulf %[[CY]], %[[X4]]
// CHECK-NEXT: secret.yield %[[R]]
func.func @f(%x: f64 {secret.secret}, %y: f64 {secret.secret}) -> f64 {
  %half = arith.constant 0.5 : f64
  %quarter = arith.constant 0.25 : f64
  %0 = arith.mulf %half, %y : f64
  %1 = arith.mulf %0, %x : f64
  %2 = arith.mulf %1, %x : f64
  %3 = arith.mulf %2, %x : f64
  %4 = arith.mulf %3, %x : f64
  %5 = arith.mulf %4, %quarter : f64
  return %5 : f64
}
