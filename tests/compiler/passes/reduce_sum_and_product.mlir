// RUN: rotate-and-reduce
// RUN: secretize,wrap-generic,insert-rotate,rotate-and-reduce

// The sum and the product take five rotations each, and share the first.
// CHECK-NOT: tensor_ext.gather
// CHECK-COUNT-9: tensor_ext.rotate
// CHECK-NOT: tensor_ext.rotate
// CHECK: return
func.func @f(%a: tensor<32xi64>) -> i64 {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c9 = arith.constant 9 : index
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
  %47 = tensor.extract %46[%c9] : tensor<32xi64>
  %48 = tensor_ext.rotate %a, %c1 : tensor<32xi64>, index
  %49 = arith.muli %a, %48 : tensor<32xi64>
  %50 = tensor_ext.rotate %49, %c2 : tensor<32xi64>, index
  %51 = arith.muli %50, %48 : tensor<32xi64>
  %52 = arith.muli %51, %a : tensor<32xi64>
  %53 = tensor_ext.rotate %52, %c2 : tensor<32xi64>, index
  %54 = arith.muli %53, %48 : tensor<32xi64>
  %55 = arith.muli %54, %a : tensor<32xi64>
  %56 = tensor_ext.rotate %55, %c2 : tensor<32xi64>, index
  %57 = arith.muli %56, %48 : tensor<32xi64>
  %58 = arith.muli %57, %a : tensor<32xi64>
  %59 = tensor_ext.rotate %58, %c2 : tensor<32xi64>, index
  %60 = arith.muli %59, %48 : tensor<32xi64>
  %61 = arith.muli %60, %a : tensor<32xi64>
  %62 = tensor_ext.rotate %61, %c2 : tensor<32xi64>, index
  %63 = arith.muli %62, %48 : tensor<32xi64>
  %64 = arith.muli %63, %a : tensor<32xi64>
  %65 = tensor_ext.rotate %64, %c2 : tensor<32xi64>, index
  %66 = arith.muli %65, %48 : tensor<32xi64>
  %67 = arith.muli %66, %a : tensor<32xi64>
  %68 = tensor_ext.rotate %67, %c2 : tensor<32xi64>, index
  %69 = arith.muli %68, %48 : tensor<32xi64>
  %70 = arith.muli %69, %a : tensor<32xi64>
  %71 = tensor_ext.rotate %70, %c2 : tensor<32xi64>, index
  %72 = arith.muli %71, %48 : tensor<32xi64>
  %73 = arith.muli %72, %a : tensor<32xi64>
  %74 = tensor_ext.rotate %73, %c2 : tensor<32xi64>, index
  %75 = arith.muli %74, %48 : tensor<32xi64>
  %76 = arith.muli %75, %a : tensor<32xi64>
  %77 = tensor_ext.rotate %76, %c2 : tensor<32xi64>, index
  %78 = arith.muli %77, %48 : tensor<32xi64>
  %79 = arith.muli %78, %a : tensor<32xi64>
  %80 = tensor_ext.rotate %79, %c2 : tensor<32xi64>, index
  %81 = arith.muli %80, %48 : tensor<32xi64>
  %82 = arith.muli %81, %a : tensor<32xi64>
  %83 = tensor_ext.rotate %82, %c2 : tensor<32xi64>, index
  %84 = arith.muli %83, %48 : tensor<32xi64>
  %85 = arith.muli %84, %a : tensor<32xi64>
  %86 = tensor_ext.rotate %85, %c2 : tensor<32xi64>, index
  %87 = arith.muli %86, %48 : tensor<32xi64>
  %88 = arith.muli %87, %a : tensor<32xi64>
  %89 = tensor_ext.rotate %88, %c2 : tensor<32xi64>, index
  %90 = arith.muli %89, %48 : tensor<32xi64>
  %91 = arith.muli %90, %a : tensor<32xi64>
  %92 = tensor_ext.rotate %91, %c2 : tensor<32xi64>, index
  %93 = arith.muli %92, %48 : tensor<32xi64>
  %94 = arith.muli %93, %a : tensor<32xi64>
  %95 = tensor.extract %94[%c9] : tensor<32xi64>
  %96 = arith.subi %47, %95 : i64
  return %96 : i64
}
