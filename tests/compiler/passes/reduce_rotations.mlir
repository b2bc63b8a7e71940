// RUN: rotate-and-reduce
// RUN: insert-rotate,rotate-and-reduce

// The reduction starts afresh at the product, where two tensors meet.
// CHECK: arith.muli %a, %b
// CHECK-COUNT-5: tensor_ext.rotate
// CHECK-NOT: tensor_ext.rotate
// CHECK: return
func.func @f(%a: tensor<32xi16> {secret.secret}, %b: tensor<32xi16> {secret.secret}) -> tensor<32xi16> {
  %s0 = arith.muli %a, %b : tensor<32xi16>
  %c1 = arith.constant 1 : index
  %r1 = tensor_ext.rotate %s0, %c1 : tensor<32xi16>, index
  %s1 = arith.addi %s0, %r1 : tensor<32xi16>
  %c2 = arith.constant 2 : index
  %r2 = tensor_ext.rotate %s0, %c2 : tensor<32xi16>, index
  %s2 = arith.addi %s1, %r2 : tensor<32xi16>
  %c3 = arith.constant 3 : index
  %r3 = tensor_ext.rotate %s0, %c3 : tensor<32xi16>, index
  %s3 = arith.addi %s2, %r3 : tensor<32xi16>
  %c4 = arith.constant 4 : index
  %r4 = tensor_ext.rotate %s0, %c4 : tensor<32xi16>, index
  %s4 = arith.addi %s3, %r4 : tensor<32xi16>
  %c5 = arith.constant 5 : index
  %r5 = tensor_ext.rotate %s0, %c5 : tensor<32xi16>, index
  %s5 = arith.addi %s4, %r5 : tensor<32xi16>
  %c6 = arith.constant 6 : index
  %r6 = tensor_ext.rotate %s0, %c6 : tensor<32xi16>, index
  %s6 = arith.addi %s5, %r6 : tensor<32xi16>
  %c7 = arith.constant 7 : index
  %r7 = tensor_ext.rotate %s0, %c7 : tensor<32xi16>, index
  %s7 = arith.addi %s6, %r7 : tensor<32xi16>
  %c8 = arith.constant 8 : index
  %r8 = tensor_ext.rotate %s0, %c8 : tensor<32xi16>, index
  %s8 = arith.addi %s7, %r8 : tensor<32xi16>
  %c9 = arith.constant 9 : index
  %r9 = tensor_ext.rotate %s0, %c9 : tensor<32xi16>, index
  %s9 = arith.addi %s8, %r9 : tensor<32xi16>
  %c10 = arith.constant 10 : index
  %r10 = tensor_ext.rotate %s0, %c10 : tensor<32xi16>, index
  %s10 = arith.addi %s9, %r10 : tensor<32xi16>
  %c11 = arith.constant 11 : index
  %r11 = tensor_ext.rotate %s0, %c11 : tensor<32xi16>, index
  %s11 = arith.addi %s10, %r11 : tensor<32xi16>
  %c12 = arith.constant 12 : index
  %r12 = tensor_ext.rotate %s0, %c12 : tensor<32xi16>, index
  %s12 = arith.addi %s11, %r12 : tensor<32xi16>
  %c13 = arith.constant 13 : index
  %r13 = tensor_ext.rotate %s0, %c13 : tensor<32xi16>, index
  %s13 = arith.addi %s12, %r13 : tensor<32xi16>
  %c14 = arith.constant 14 : index
  %r14 = tensor_ext.rotate %s0, %c14 : tensor<32xi16>, index
  %s14 = arith.addi %s13, %r14 : tensor<32xi16>
  %c15 = arith.constant 15 : index
  %r15 = tensor_ext.rotate %s0, %c15 : tensor<32xi16>, index
  %s15 = arith.addi %s14, %r15 : tensor<32xi16>
  %c16 = arith.constant 16 : index
  %r16 = tensor_ext.rotate %s0, %c16 : tensor<32xi16>, index
  %s16 = arith.addi %s15, %r16 : tensor<32xi16>
  %c17 = arith.constant 17 : index
  %r17 = tensor_ext.rotate %s0, %c17 : tensor<32xi16>, index
  %s17 = arith.addi %s16, %r17 : tensor<32xi16>
  %c18 = arith.constant 18 : index
  %r18 = tensor_ext.rotate %s0, %c18 : tensor<32xi16>, index
  %s18 = arith.addi %s17, %r18 : tensor<32xi16>
  %c19 = arith.constant 19 : index
  %r19 = tensor_ext.rotate %s0, %c19 : tensor<32xi16>, index
  %s19 = arith.addi %s18, %r19 : tensor<32xi16>
  %c20 = arith.constant 20 : index
  %r20 = tensor_ext.rotate %s0, %c20 : tensor<32xi16>, index
  %s20 = arith.addi %s19, %r20 : tensor<32xi16>
  %c21 = arith.constant 21 : index
  %r21 = tensor_ext.rotate %s0, %c21 : tensor<32xi16>, index
  %s21 = arith.addi %s20, %r21 : tensor<32xi16>
  %c22 = arith.constant 22 : index
  %r22 = tensor_ext.rotate %s0, %c22 : tensor<32xi16>, index
  %s22 = arith.addi %s21, %r22 : tensor<32xi16>
  %c23 = arith.constant 23 : index
  %r23 = tensor_ext.rotate %s0, %c23 : tensor<32xi16>, index
  %s23 = arith.addi %s22, %r23 : tensor<32xi16>
  %c24 = arith.constant 24 : index
  %r24 = tensor_ext.rotate %s0, %c24 : tensor<32xi16>, index
  %s24 = arith.addi %s23, %r24 : tensor<32xi16>
  %c25 = arith.constant 25 : index
  %r25 = tensor_ext.rotate %s0, %c25 : tensor<32xi16>, index
  %s25 = arith.addi %s24, %r25 : tensor<32xi16>
  %c26 = arith.constant 26 : index
  %r26 = tensor_ext.rotate %s0, %c26 : tensor<32xi16>, index
  %s26 = arith.addi %s25, %r26 : tensor<32xi16>
  %c27 = arith.constant 27 : index
  %r27 = tensor_ext.rotate %s0, %c27 : tensor<32xi16>, index
  %s27 = arith.addi %s26, %r27 : tensor<32xi16>
  %c28 = arith.constant 28 : index
  %r28 = tensor_ext.rotate %s0, %c28 : tensor<32xi16>, index
  %s28 = arith.addi %s27, %r28 : tensor<32xi16>
  %c29 = arith.constant 29 : index
  %r29 = tensor_ext.rotate %s0, %c29 : tensor<32xi16>, index
  %s29 = arith.addi %s28, %r29 : tensor<32xi16>
  %c30 = arith.constant 30 : index
  %r30 = tensor_ext.rotate %s0, %c30 : tensor<32xi16>, index
  %s30 = arith.addi %s29, %r30 : tensor<32xi16>
  %c31 = arith.constant 31 : index
  %r31 = tensor_ext.rotate %s0, %c31 : tensor<32xi16>, index
  %s31 = arith.addi %s30, %r31 : tensor<32xi16>
  return %s31 : tensor<32xi16>
}
