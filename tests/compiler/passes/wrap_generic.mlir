// RUN: wrap-generic,wrap-generic

// CHECK:      func.func @scale(%x: !secret.secret<i32>, %w: i32) -> !secret.secret<i32> {
// CHECK-NEXT:   %[[OUT:.*]] = secret.generic(%x: !secret.secret<i32>) {
// CHECK-NEXT:   ^bb0(%[[X:.*]]: i32):
// CHECK-NEXT:     %r = arith.muli %[[X]], %w : i32
// CHECK-NEXT:     secret.yield %r : i32
// CHECK-NEXT:   } -> !secret.secret<i32>
// CHECK-NEXT:   func.return %[[OUT]]
func.func @scale(%x: i32 {secret.secret}, %w: i32) -> i32 {
  %r = arith.muli %x, %w : i32
  return %r : i32
}
