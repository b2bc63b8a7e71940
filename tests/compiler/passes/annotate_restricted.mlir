// RUN: annotate-restricted

// CHECK: %twice = arith.addi %w, %w : tensor<4xi32>
// CHECK: %x = tensor.extract %a[%i] {tensor_ext.restricted}
// CHECK-NEXT: %y = tensor.extract %twice[%i] : tensor<4xi32>
// CHECK-NEXT: %hidden = arith.addi %sum, %x {tensor_ext.restricted}
// CHECK-NEXT: %open = arith.addi %count, %y : i32
// CHECK: %both = arith.subi {{.*}} {tensor_ext.restricted}
// CHECK-NEXT: %square = arith.muli {{[^ ]*}}, {{[^ ]*}} : i32
func.func @f(%a: tensor<4xi32> {secret.secret}, %w: tensor<4xi32>, %k: i32) -> (i32, i32) {
  %twice = arith.addi %w, %w : tensor<4xi32>
  %r:2 = affine.for %i = 0 to 4 iter_args(%sum = %k, %count = %k) -> (i32, i32) {
    %x = tensor.extract %a[%i] : tensor<4xi32>
    %y = tensor.extract %twice[%i] : tensor<4xi32>
    %hidden = arith.addi %sum, %x : i32
    %open = arith.addi %count, %y : i32
    affine.yield %hidden, %open : i32, i32
  }
  %both = arith.subi %r#0, %r#1 : i32
  %square = arith.muli %r#1, %r#1 : i32
  return %both, %square : i32, i32
}
