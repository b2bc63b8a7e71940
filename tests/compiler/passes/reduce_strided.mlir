// RUN: rotate-and-reduce
// RUN: secretize,wrap-generic,insert-rotate,rotate-and-reduce

// Every third of 48 elements. The gather only pads the tensor, and masks nothing.
// CHECK: tensor_ext.gather %{{.*}} at dense<[0, 1, 2, 3, 4, 5,
// CHECK-COUNT-4: tensor_ext.rotate
// CHECK-NOT: tensor_ext.rotate
// CHECK: return
func.func @f(%a: tensor<48xi64>) -> i64 {
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c7 = arith.constant 7 : index
  %c10 = arith.constant 10 : index
  %c13 = arith.constant 13 : index
  %c16 = arith.constant 16 : index
  %c19 = arith.constant 19 : index
  %c22 = arith.constant 22 : index
  %c25 = arith.constant 25 : index
  %c28 = arith.constant 28 : index
  %c31 = arith.constant 31 : index
  %c34 = arith.constant 34 : index
  %c37 = arith.constant 37 : index
  %c40 = arith.constant 40 : index
  %c43 = arith.constant 43 : index
  %c46 = arith.constant 46 : index
  %0 = tensor.extract %a[%c1] : tensor<48xi64>
  %1 = tensor.extract %a[%c4] : tensor<48xi64>
  %2 = tensor.extract %a[%c7] : tensor<48xi64>
  %3 = tensor.extract %a[%c10] : tensor<48xi64>
  %4 = tensor.extract %a[%c13] : tensor<48xi64>
  %5 = tensor.extract %a[%c16] : tensor<48xi64>
  %6 = tensor.extract %a[%c19] : tensor<48xi64>
  %7 = tensor.extract %a[%c22] : tensor<48xi64>
  %8 = tensor.extract %a[%c25] : tensor<48xi64>
  %9 = tensor.extract %a[%c28] : tensor<48xi64>
  %10 = tensor.extract %a[%c31] : tensor<48xi64>
  %11 = tensor.extract %a[%c34] : tensor<48xi64>
  %12 = tensor.extract %a[%c37] : tensor<48xi64>
  %13 = tensor.extract %a[%c40] : tensor<48xi64>
  %14 = tensor.extract %a[%c43] : tensor<48xi64>
  %15 = tensor.extract %a[%c46] : tensor<48xi64>
  %16 = arith.addi %0, %1 : i64
  %17 = arith.addi %16, %2 : i64
  %18 = arith.addi %17, %3 : i64
  %19 = arith.addi %18, %4 : i64
  %20 = arith.addi %19, %5 : i64
  %21 = arith.addi %20, %6 : i64
  %22 = arith.addi %21, %7 : i64
  %23 = arith.addi %22, %8 : i64
  %24 = arith.addi %23, %9 : i64
  %25 = arith.addi %24, %10 : i64
  %26 = arith.addi %25, %11 : i64
  %27 = arith.addi %26, %12 : i64
  %28 = arith.addi %27, %13 : i64
  %29 = arith.addi %28, %14 : i64
  %30 = arith.addi %29, %15 : i64
  return %30 : i64
}
