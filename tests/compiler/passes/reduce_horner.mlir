// RUN: rotate-and-reduce
// RUN: secretize,wrap-generic,insert-rotate,rotate-and-reduce

// Each step rotates the running sum by two, and adds two more elements.
// CHECK-NOT: tensor_ext.gather
// CHECK-COUNT-5: tensor_ext.rotate
// CHECK-NOT: tensor_ext.rotate
// CHECK: return
func.func @f(%a: tensor<32xi64>) -> i64 {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c5 = arith.constant 5 : index
  %0 = tensor_ext.rotate %a, %c1 : tensor<32xi64>, index
  %1 = arith.addi %a, %0 : tensor<32xi64>
  %2 = tensor_ext.rotate %1, %c2 : tensor<32xi64>, index
  %3 = arith.addi %2, %0 : tensor<32xi64>
  %4 = arith.addi %3, %a : tensor<32xi64>
  %5 = tensor_ext.rotate %4, %c2 : tensor<32xi64>, index
  %6 = arith.addi %5, %0 : tensor<32xi64>
  %7 = arith.addi %6, %a : tensor<32xi64>
  %8 = tensor_ext.rotate %7, %c2 : tensor<32xi64>, index
  %9 = arith.addi %8, %0 : tensor<32xi64>
  %10 = arith.addi %9, %a : tensor<32xi64>
  %11 = tensor_ext.rotate %10, %c2 : tensor<32xi64>, index
  %12 = arith.addi %11, %0 : tensor<32xi64>
  %13 = arith.addi %12, %a : tensor<32xi64>
  %14 = tensor_ext.rotate %13, %c2 : tensor<32xi64>, index
  %15 = arith.addi %14, %0 : tensor<32xi64>
  %16 = arith.addi %15, %a : tensor<32xi64>
  %17 = tensor_ext.rotate %16, %c2 : tensor<32xi64>, index
  %18 = arith.addi %17, %0 : tensor<32xi64>
  %19 = arith.addi %18, %a : tensor<32xi64>
  %20 = tensor_ext.rotate %19, %c2 : tensor<32xi64>, index
  %21 = arith.addi %20, %0 : tensor<32xi64>
  %22 = arith.addi %21, %a : tensor<32xi64>
  %23 = tensor_ext.rotate %22, %c2 : tensor<32xi64>, index
  %24 = arith.addi %23, %0 : tensor<32xi64>
  %25 = arith.addi %24, %a : tensor<32xi64>
  %26 = tensor_ext.rotate %25, %c2 : tensor<32xi64>, index
  %27 = arith.addi %26, %0 : tensor<32xi64>
  %28 = arith.addi %27, %a : tensor<32xi64>
  %29 = tensor_ext.rotate %28, %c2 : tensor<32xi64>, index
  %30 = arith.addi %29, %0 : tensor<32xi64>
  %31 = arith.addi %30, %a : tensor<32xi64>
  %32 = tensor_ext.rotate %31, %c2 : tensor<32xi64>, index
  %33 = arith.addi %32, %0 : tensor<32xi64>
  %34 = arith.addi %33, %a : tensor<32xi64>
  %35 = tensor_ext.rotate %34, %c2 : tensor<32xi64>, index
  %36 = arith.addi %35, %0 : tensor<32xi64>
  %37 = arith.addi %36, %a : tensor<32xi64>
  %38 = tensor_ext.rotate %37, %c2 : tensor<32xi64>, index
  %39 = arith.addi %38, %0 : tensor<32xi64>
  %40 = arith.addi %39, %a : tensor<32xi64>
  %41 = tensor_ext.rotate %40, %c2 : tensor<32xi64>, index
  %42 = arith.addi %41, %0 : tensor<32xi64>
  %43 = arith.addi %42, %a : tensor<32xi64>
  %44 = tensor_ext.rotate %43, %c2 : tensor<32xi64>, index
  %45 = arith.addi %44, %0 : tensor<32xi64>
  %46 = arith.addi %45, %a : tensor<32xi64>
  %47 = tensor.extract %46[%c5] : tensor<32xi64>
  return %47 : i64
}
