// RUN: rotate-and-reduce
// RUN: secretize,wrap-generic,insert-rotate,rotate-and-reduce

// Elements 4 and 6 come from a sum of two rotations, and the others are extracted.
// CHECK-NOT: tensor_ext.gather
// CHECK-COUNT-3: tensor_ext.rotate
// CHECK-NOT: tensor_ext.rotate
// CHECK: return
func.func @f(%a: tensor<8xi64>) -> i64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c5 = arith.constant 5 : index
  %c7 = arith.constant 7 : index
  %0 = tensor.extract %a[%c7] : tensor<8xi64>
  %1 = tensor_ext.rotate %a, %c3 : tensor<8xi64>, index
  %2 = tensor_ext.rotate %a, %c5 : tensor<8xi64>, index
  %3 = arith.addi %1, %2 : tensor<8xi64>
  %4 = tensor.extract %3[%c1] : tensor<8xi64>
  %5 = arith.addi %0, %4 : i64
  %6 = tensor.extract %a[%c2] : tensor<8xi64>
  %7 = tensor.extract %a[%c0] : tensor<8xi64>
  %8 = tensor.extract %a[%c5] : tensor<8xi64>
  %9 = tensor.extract %a[%c1] : tensor<8xi64>
  %10 = tensor.extract %a[%c3] : tensor<8xi64>
  %11 = arith.addi %6, %7 : i64
  %12 = arith.addi %11, %8 : i64
  %13 = arith.addi %12, %9 : i64
  %14 = arith.addi %13, %10 : i64
  %15 = arith.addi %5, %14 : i64
  return %15 : i64
}
