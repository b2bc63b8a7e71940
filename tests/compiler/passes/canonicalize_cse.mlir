// RUN: canonicalize,cse

// CHECK:      func.func @f
// CHECK-NEXT: %[[WRAPPED:.*]] = arith.constant dense<-56> : tensor<4xi8>
// CHECK-NEXT: %a = arith.muli %x, %[[WRAPPED]]
// CHECK-NEXT: %sum = arith.addi %a, %a
// CHECK-NEXT: %[[MOVED:.*]] = tensor_ext.gather %sum at dense<[-1, 3]>
// CHECK-NEXT: func.return %[[MOVED]]
func.func @f(%x: tensor<4xi8>) -> tensor<2xi8> {
  %hundred = arith.constant dense<100> : tensor<4xi8>
  %zero = arith.constant dense<0> : tensor<4xi8>
  %four = arith.constant 4 : index
  %wrapped = arith.addi %hundred, %hundred : tensor<4xi8>
  %same = arith.addi %zero, %x : tensor<4xi8>
  %turned = tensor_ext.rotate %same, %four : tensor<4xi8>, index
  %a = arith.muli %x, %wrapped : tensor<4xi8>
  %b = arith.muli %turned, %wrapped : tensor<4xi8>
  %unused = arith.subi %a, %x : tensor<4xi8>
  %sum = arith.addi %a, %b : tensor<4xi8>
  %g = tensor_ext.gather %zero, %sum at dense<[7, 0, 4]> : tensor<3xi32> : (tensor<4xi8>, tensor<4xi8>) -> tensor<3xi8>
  %h = tensor_ext.gather %g at dense<[1, 0]> : tensor<2xi32> : (tensor<3xi8>) -> tensor<2xi8>
  return %h : tensor<2xi8>
}
