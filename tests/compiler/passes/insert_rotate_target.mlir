// RUN: insert-rotate

// Both elements are rotated to slot 5, where the result is wanted. The public scalar is splatted.
// CHECK-DAG: arith.constant 4 : index
// CHECK-DAG: arith.constant 2 : index
// CHECK-DAG: tensor.splat
// CHECK-NOT: tensor.extract
// CHECK: arith.select
// CHECK-NEXT: return
func.func @f(%a: tensor<8xi32> {restricted}, %k: i32) -> tensor<8xi32> {
  %c1 = arith.constant 1 : index
  %c5 = arith.constant 5 : index
  %c7 = arith.constant 7 : index
  %gain = arith.muli %k, %k : i32
  %x = tensor.extract %a[%c1] : tensor<8xi32>
  %y = tensor.extract %a[%c7] : tensor<8xi32>
  %xy = arith.muli %x, %y : i32
  %z = arith.addi %xy, %gain : i32
  %r = tensor.insert %z into %a[%c5] : tensor<8xi32>
  return %r : tensor<8xi32>
}
