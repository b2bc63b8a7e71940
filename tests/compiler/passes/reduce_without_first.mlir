// RUN: rotate-and-reduce
// RUN: insert-rotate,rotate-and-reduce

// The first element is masked before the same five rotations.
// CHECK: tensor_ext.gather %a at dense<[-1, 1, 2, 3,
// CHECK-COUNT-5: tensor_ext.rotate
// CHECK-NOT: tensor_ext.rotate
// CHECK: return
func.func @f(%a: tensor<32xi16> {tensor_ext.restricted}) -> i16 {
  %i0 = arith.constant 1 : index
  %s0 = tensor.extract %a[%i0] : tensor<32xi16>
  %i1 = arith.constant 2 : index
  %x1 = tensor.extract %a[%i1] : tensor<32xi16>
  %s1 = arith.addi %s0, %x1 : i16
  %i2 = arith.constant 3 : index
  %x2 = tensor.extract %a[%i2] : tensor<32xi16>
  %s2 = arith.addi %s1, %x2 : i16
  %i3 = arith.constant 4 : index
  %x3 = tensor.extract %a[%i3] : tensor<32xi16>
  %s3 = arith.addi %s2, %x3 : i16
  %i4 = arith.constant 5 : index
  %x4 = tensor.extract %a[%i4] : tensor<32xi16>
  %s4 = arith.addi %s3, %x4 : i16
  %i5 = arith.constant 6 : index
  %x5 = tensor.extract %a[%i5] : tensor<32xi16>
  %s5 = arith.addi %s4, %x5 : i16
  %i6 = arith.constant 7 : index
  %x6 = tensor.extract %a[%i6] : tensor<32xi16>
  %s6 = arith.addi %s5, %x6 : i16
  %i7 = arith.constant 8 : index
  %x7 = tensor.extract %a[%i7] : tensor<32xi16>
  %s7 = arith.addi %s6, %x7 : i16
  %i8 = arith.constant 9 : index
  %x8 = tensor.extract %a[%i8] : tensor<32xi16>
  %s8 = arith.addi %s7, %x8 : i16
  %i9 = arith.constant 10 : index
  %x9 = tensor.extract %a[%i9] : tensor<32xi16>
  %s9 = arith.addi %s8, %x9 : i16
  %i10 = arith.constant 11 : index
  %x10 = tensor.extract %a[%i10] : tensor<32xi16>
  %s10 = arith.addi %s9, %x10 : i16
  %i11 = arith.constant 12 : index
  %x11 = tensor.extract %a[%i11] : tensor<32xi16>
  %s11 = arith.addi %s10, %x11 : i16
  %i12 = arith.constant 13 : index
  %x12 = tensor.extract %a[%i12] : tensor<32xi16>
  %s12 = arith.addi %s11, %x12 : i16
  %i13 = arith.constant 14 : index
  %x13 = tensor.extract %a[%i13] : tensor<32xi16>
  %s13 = arith.addi %s12, %x13 : i16
  %i14 = arith.constant 15 : index
  %x14 = tensor.extract %a[%i14] : tensor<32xi16>
  %s14 = arith.addi %s13, %x14 : i16
  %i15 = arith.constant 16 : index
  %x15 = tensor.extract %a[%i15] : tensor<32xi16>
  %s15 = arith.addi %s14, %x15 : i16
  %i16 = arith.constant 17 : index
  %x16 = tensor.extract %a[%i16] : tensor<32xi16>
  %s16 = arith.addi %s15, %x16 : i16
  %i17 = arith.constant 18 : index
  %x17 = tensor.extract %a[%i17] : tensor<32xi16>
  %s17 = arith.addi %s16, %x17 : i16
  %i18 = arith.constant 19 : index
  %x18 = tensor.extract %a[%i18] : tensor<32xi16>
  %s18 = arith.addi %s17, %x18 : i16
  %i19 = arith.constant 20 : index
  %x19 = tensor.extract %a[%i19] : tensor<32xi16>
  %s19 = arith.addi %s18, %x19 : i16
  %i20 = arith.constant 21 : index
  %x20 = tensor.extract %a[%i20] : tensor<32xi16>
  %s20 = arith.addi %s19, %x20 : i16
  %i21 = arith.constant 22 : index
  %x21 = tensor.extract %a[%i21] : tensor<32xi16>
  %s21 = arith.addi %s20, %x21 : i16
  %i22 = arith.constant 23 : index
  %x22 = tensor.extract %a[%i22] : tensor<32xi16>
  %s22 = arith.addi %s21, %x22 : i16
  %i23 = arith.constant 24 : index
  %x23 = tensor.extract %a[%i23] : tensor<32xi16>
  %s23 = arith.addi %s22, %x23 : i16
  %i24 = arith.constant 25 : index
  %x24 = tensor.extract %a[%i24] : tensor<32xi16>
  %s24 = arith.addi %s23, %x24 : i16
  %i25 = arith.constant 26 : index
  %x25 = tensor.extract %a[%i25] : tensor<32xi16>
  %s25 = arith.addi %s24, %x25 : i16
  %i26 = arith.constant 27 : index
  %x26 = tensor.extract %a[%i26] : tensor<32xi16>
  %s26 = arith.addi %s25, %x26 : i16
  %i27 = arith.constant 28 : index
  %x27 = tensor.extract %a[%i27] : tensor<32xi16>
  %s27 = arith.addi %s26, %x27 : i16
  %i28 = arith.constant 29 : index
  %x28 = tensor.extract %a[%i28] : tensor<32xi16>
  %s28 = arith.addi %s27, %x28 : i16
  %i29 = arith.constant 30 : index
  %x29 = tensor.extract %a[%i29] : tensor<32xi16>
  %s29 = arith.addi %s28, %x29 : i16
  %i30 = arith.constant 31 : index
  %x30 = tensor.extract %a[%i30] : tensor<32xi16>
  %s30 = arith.addi %s29, %x30 : i16
  return %s30 : i16
}
