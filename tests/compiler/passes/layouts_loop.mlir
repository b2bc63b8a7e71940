// RUN: secretize,wrap-generic,layout-propagation{slots=16}
// RUN: secretize,layout-propagation{slots=16}

// The loop over elements becomes one product, and the loop over whole tensors is unrolled.
// CHECK-NOT: .for
// CHECK: arith.muli {{.*}} {tensor_ext.layout = affine_map<(d0) -> (d0)>} : tensor<8xi32>
// CHECK-COUNT-2: arith.addi {{.*}} {tensor_ext.layout = affine_map<(d0) -> (d0)>} : tensor<8xi32>
// CHECK-NEXT: secret.yield
func.func @f(%a: tensor<8xi32>, %b: tensor<8xi32>) -> tensor<8xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %products = affine.for %i = 0 to 8 iter_args(%out = %a) -> tensor<8xi32> {
    %x = tensor.extract %a[%i] : tensor<8xi32>
    %y = tensor.extract %b[%i] : tensor<8xi32>
    %z = arith.muli %x, %y : i32
    %next = tensor.insert %z into %out[%i] : tensor<8xi32>
    affine.yield %next : tensor<8xi32>
  }
  %r = scf.for %i = %c0 to %c2 step %c1 iter_args(%total = %products) -> tensor<8xi32> {
    %next = arith.addi %total, %b : tensor<8xi32>
    scf.yield %next : tensor<8xi32>
  }
  return %r : tensor<8xi32>
}
