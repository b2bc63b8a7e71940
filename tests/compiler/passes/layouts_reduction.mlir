// RUN: secretize,wrap-generic,layout-propagation{slots=1024}

// A sum along the rows leaves its results 32 apart, so they are converted to the first operand's layout.
// CHECK:      func.func @f(%a: !secret.secret<tensor<32x32xi16>> {tensor_ext.layout = affine_map<(d0, d1) -> (d0 * 32 + d1)>}
// CHECK-SAME:   -> (!secret.secret<tensor<32xi16>> {tensor_ext.layout = affine_map<(d0) -> (d0)>})
// CHECK-NEXT: secret.generic(%a: !secret.secret<tensor<32x32xi16>> {tensor_ext.layout = affine_map<(d0, d1) -> (d0 * 32 + d1)>}
// CHECK:      %[[COLUMNS:.*]] = tensor_ext.contract "ba->a" {{.*}}affine_map<(d0) -> (d0)>
// CHECK:      %[[ROWS:.*]] = tensor_ext.contract "ab->a" {{.*}}affine_map<(d0) -> (d0 * 32)>
// CHECK-NEXT: %[[MOVED:.*]] = tensor_ext.convert_layout %[[ROWS]] {tensor_ext.layout = affine_map<(d0) -> (d0)>}
// CHECK-NEXT: arith.addi %[[COLUMNS]], %[[MOVED]] {tensor_ext.layout = affine_map<(d0) -> (d0)>}
// CHECK:      } -> (!secret.secret<tensor<32xi16>> {tensor_ext.layout = affine_map<(d0) -> (d0)>})
func.func @f(%a: tensor<32x32xi16>, %b: tensor<32x32xi16>) -> tensor<32xi16> {
  %zero = arith.constant dense<0> : tensor<32xi16>
  %columns = linalg.reduce { arith.addi } ins(%a : tensor<32x32xi16>) outs(%zero : tensor<32xi16>) dimensions = [0]
  %rows = linalg.reduce { arith.addi } ins(%b : tensor<32x32xi16>) outs(%zero : tensor<32xi16>) dimensions = [1]
  %r = arith.addi %columns, %rows : tensor<32xi16>
  return %r : tensor<32xi16>
}
