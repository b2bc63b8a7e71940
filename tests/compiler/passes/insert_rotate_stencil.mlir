// RUN: wrap-generic,insert-rotate,rotate-and-reduce

// A cyclic 3x3 filter on a flattened 4x4 image takes 8 rotations. Only the public weights are extracted from.
// CHECK-LABEL: func.func @with_secret_ops
// CHECK-NOT: {{tensor.extract .* : tensor<16xi16>|tensor.insert|tensor_ext.gather}}
// CHECK: tensor_ext.rotate
// CHECK-NOT: {{tensor.extract .* : tensor<16xi16>|tensor.insert|tensor_ext.gather}}
// CHECK: tensor_ext.rotate
// CHECK-NOT: {{tensor.extract .* : tensor<16xi16>|tensor.insert|tensor_ext.gather}}
// CHECK: tensor_ext.rotate
// CHECK-NOT: {{tensor.extract .* : tensor<16xi16>|tensor.insert|tensor_ext.gather}}
// CHECK: tensor_ext.rotate
// CHECK-NOT: {{tensor.extract .* : tensor<16xi16>|tensor.insert|tensor_ext.gather}}
// CHECK: tensor_ext.rotate
// CHECK-NOT: {{tensor.extract .* : tensor<16xi16>|tensor.insert|tensor_ext.gather}}
// CHECK: tensor_ext.rotate
// CHECK-NOT: {{tensor.extract .* : tensor<16xi16>|tensor.insert|tensor_ext.gather}}
// CHECK: tensor_ext.rotate
// CHECK-NOT: {{tensor.extract .* : tensor<16xi16>|tensor.insert|tensor_ext.gather}}
// CHECK: tensor_ext.rotate
// CHECK-NOT: {{tensor.extract .* : tensor<16xi16>|tensor.insert|tensor_ext.gather|tensor_ext.rotate}}
// CHECK: return
func.func @with_secret_ops(%image: !secret.secret<tensor<16xi16>>, %weights: tensor<3x3xi16>) -> !secret.secret<tensor<16xi16>> {
  %result = secret.generic(%image: !secret.secret<tensor<16xi16>>) {
  ^body(%plain: tensor<16xi16>):
    %filtered = func.call @without_secret_ops(%plain, %weights) : (tensor<16xi16>, tensor<3x3xi16>) -> tensor<16xi16>
    secret.yield %filtered : tensor<16xi16>
  } -> !secret.secret<tensor<16xi16>>
  return %result : !secret.secret<tensor<16xi16>>
}

// CHECK-LABEL: func.func @without_secret_ops
// CHECK-NOT: {{tensor.extract .* : tensor<16xi16>|tensor.insert|tensor_ext.gather}}
// CHECK: tensor_ext.rotate
// CHECK-NOT: {{tensor.extract .* : tensor<16xi16>|tensor.insert|tensor_ext.gather}}
// CHECK: tensor_ext.rotate
// CHECK-NOT: {{tensor.extract .* : tensor<16xi16>|tensor.insert|tensor_ext.gather}}
// CHECK: tensor_ext.rotate
// CHECK-NOT: {{tensor.extract .* : tensor<16xi16>|tensor.insert|tensor_ext.gather}}
// CHECK: tensor_ext.rotate
// CHECK-NOT: {{tensor.extract .* : tensor<16xi16>|tensor.insert|tensor_ext.gather}}
// CHECK: tensor_ext.rotate
// CHECK-NOT: {{tensor.extract .* : tensor<16xi16>|tensor.insert|tensor_ext.gather}}
// CHECK: tensor_ext.rotate
// CHECK-NOT: {{tensor.extract .* : tensor<16xi16>|tensor.insert|tensor_ext.gather}}
// CHECK: tensor_ext.rotate
// CHECK-NOT: {{tensor.extract .* : tensor<16xi16>|tensor.insert|tensor_ext.gather}}
// CHECK: tensor_ext.rotate
// CHECK-NOT: {{tensor.extract .* : tensor<16xi16>|tensor.insert|tensor_ext.gather|tensor_ext.rotate}}
// CHECK: return
func.func @without_secret_ops(%image: tensor<16xi16> {tensor_ext.restricted}, %weights: tensor<3x3xi16>) -> tensor<16xi16> {
  %i0 = arith.constant 0 : index
  %i1 = arith.constant 1 : index
  %i2 = arith.constant 2 : index
  %i3 = arith.constant 3 : index
  %i4 = arith.constant 4 : index
  %i5 = arith.constant 5 : index
  %i6 = arith.constant 6 : index
  %i7 = arith.constant 7 : index
  %i8 = arith.constant 8 : index
  %i9 = arith.constant 9 : index
  %i10 = arith.constant 10 : index
  %i11 = arith.constant 11 : index
  %i12 = arith.constant 12 : index
  %i13 = arith.constant 13 : index
  %i14 = arith.constant 14 : index
  %i15 = arith.constant 15 : index
  %doubled = arith.addi %weights, %weights : tensor<3x3xi16>
  %x0 = tensor.extract %image[%i0] : tensor<16xi16>
  %x1 = tensor.extract %image[%i1] : tensor<16xi16>
  %x2 = tensor.extract %image[%i2] : tensor<16xi16>
  %x3 = tensor.extract %image[%i3] : tensor<16xi16>
  %x4 = tensor.extract %image[%i4] : tensor<16xi16>
  %x5 = tensor.extract %image[%i5] : tensor<16xi16>
  %x6 = tensor.extract %image[%i6] : tensor<16xi16>
  %x7 = tensor.extract %image[%i7] : tensor<16xi16>
  %x8 = tensor.extract %image[%i8] : tensor<16xi16>
  %x9 = tensor.extract %image[%i9] : tensor<16xi16>
  %x10 = tensor.extract %image[%i10] : tensor<16xi16>
  %x11 = tensor.extract %image[%i11] : tensor<16xi16>
  %x12 = tensor.extract %image[%i12] : tensor<16xi16>
  %x13 = tensor.extract %image[%i13] : tensor<16xi16>
  %x14 = tensor.extract %image[%i14] : tensor<16xi16>
  %x15 = tensor.extract %image[%i15] : tensor<16xi16>
  %w0 = tensor.extract %doubled[%i0, %i0] : tensor<3x3xi16>
  %w1 = tensor.extract %doubled[%i0, %i1] : tensor<3x3xi16>
  %w2 = tensor.extract %doubled[%i0, %i2] : tensor<3x3xi16>
  %w3 = tensor.extract %doubled[%i1, %i0] : tensor<3x3xi16>
  %w4 = tensor.extract %doubled[%i1, %i1] : tensor<3x3xi16>
  %w5 = tensor.extract %doubled[%i1, %i2] : tensor<3x3xi16>
  %w6 = tensor.extract %doubled[%i2, %i0] : tensor<3x3xi16>
  %w7 = tensor.extract %doubled[%i2, %i1] : tensor<3x3xi16>
  %w8 = tensor.extract %doubled[%i2, %i2] : tensor<3x3xi16>
  %s0_0 = arith.muli %x11, %w0 : i16
  %t0_1 = arith.muli %x12, %w1 : i16
  %s0_1 = arith.addi %s0_0, %t0_1 : i16
  %t0_2 = arith.muli %x13, %w2 : i16
  %s0_2 = arith.addi %s0_1, %t0_2 : i16
  %t0_3 = arith.muli %x15, %w3 : i16
  %s0_3 = arith.addi %s0_2, %t0_3 : i16
  %t0_4 = arith.muli %x0, %w4 : i16
  %s0_4 = arith.addi %s0_3, %t0_4 : i16
  %t0_5 = arith.muli %x1, %w5 : i16
  %s0_5 = arith.addi %s0_4, %t0_5 : i16
  %t0_6 = arith.muli %x3, %w6 : i16
  %s0_6 = arith.addi %s0_5, %t0_6 : i16
  %t0_7 = arith.muli %x4, %w7 : i16
  %s0_7 = arith.addi %s0_6, %t0_7 : i16
  %t0_8 = arith.muli %x5, %w8 : i16
  %s0_8 = arith.addi %s0_7, %t0_8 : i16
  %out0 = tensor.insert %s0_8 into %image[%i0] : tensor<16xi16>
  %s1_0 = arith.muli %x12, %w0 : i16
  %t1_1 = arith.muli %x13, %w1 : i16
  %s1_1 = arith.addi %s1_0, %t1_1 : i16
  %t1_2 = arith.muli %x14, %w2 : i16
  %s1_2 = arith.addi %s1_1, %t1_2 : i16
  %t1_3 = arith.muli %x0, %w3 : i16
  %s1_3 = arith.addi %s1_2, %t1_3 : i16
  %t1_4 = arith.muli %x1, %w4 : i16
  %s1_4 = arith.addi %s1_3, %t1_4 : i16
  %t1_5 = arith.muli %x2, %w5 : i16
  %s1_5 = arith.addi %s1_4, %t1_5 : i16
  %t1_6 = arith.muli %x4, %w6 : i16
  %s1_6 = arith.addi %s1_5, %t1_6 : i16
  %t1_7 = arith.muli %x5, %w7 : i16
  %s1_7 = arith.addi %s1_6, %t1_7 : i16
  %t1_8 = arith.muli %x6, %w8 : i16
  %s1_8 = arith.addi %s1_7, %t1_8 : i16
  %out1 = tensor.insert %s1_8 into %out0[%i1] : tensor<16xi16>
  %s2_0 = arith.muli %x13, %w0 : i16
  %t2_1 = arith.muli %x14, %w1 : i16
  %s2_1 = arith.addi %s2_0, %t2_1 : i16
  %t2_2 = arith.muli %x15, %w2 : i16
  %s2_2 = arith.addi %s2_1, %t2_2 : i16
  %t2_3 = arith.muli %x1, %w3 : i16
  %s2_3 = arith.addi %s2_2, %t2_3 : i16
  %t2_4 = arith.muli %x2, %w4 : i16
  %s2_4 = arith.addi %s2_3, %t2_4 : i16
  %t2_5 = arith.muli %x3, %w5 : i16
  %s2_5 = arith.addi %s2_4, %t2_5 : i16
  %t2_6 = arith.muli %x5, %w6 : i16
  %s2_6 = arith.addi %s2_5, %t2_6 : i16
  %t2_7 = arith.muli %x6, %w7 : i16
  %s2_7 = arith.addi %s2_6, %t2_7 : i16
  %t2_8 = arith.muli %x7, %w8 : i16
  %s2_8 = arith.addi %s2_7, %t2_8 : i16
  %out2 = tensor.insert %s2_8 into %out1[%i2] : tensor<16xi16>
  %s3_0 = arith.muli %x14, %w0 : i16
  %t3_1 = arith.muli %x15, %w1 : i16
  %s3_1 = arith.addi %s3_0, %t3_1 : i16
  %t3_2 = arith.muli %x0, %w2 : i16
  %s3_2 = arith.addi %s3_1, %t3_2 : i16
  %t3_3 = arith.muli %x2, %w3 : i16
  %s3_3 = arith.addi %s3_2, %t3_3 : i16
  %t3_4 = arith.muli %x3, %w4 : i16
  %s3_4 = arith.addi %s3_3, %t3_4 : i16
  %t3_5 = arith.muli %x4, %w5 : i16
  %s3_5 = arith.addi %s3_4, %t3_5 : i16
  %t3_6 = arith.muli %x6, %w6 : i16
  %s3_6 = arith.addi %s3_5, %t3_6 : i16
  %t3_7 = arith.muli %x7, %w7 : i16
  %s3_7 = arith.addi %s3_6, %t3_7 : i16
  %t3_8 = arith.muli %x8, %w8 : i16
  %s3_8 = arith.addi %s3_7, %t3_8 : i16
  %out3 = tensor.insert %s3_8 into %out2[%i3] : tensor<16xi16>
  %s4_0 = arith.muli %x15, %w0 : i16
  %t4_1 = arith.muli %x0, %w1 : i16
  %s4_1 = arith.addi %s4_0, %t4_1 : i16
  %t4_2 = arith.muli %x1, %w2 : i16
  %s4_2 = arith.addi %s4_1, %t4_2 : i16
  %t4_3 = arith.muli %x3, %w3 : i16
  %s4_3 = arith.addi %s4_2, %t4_3 : i16
  %t4_4 = arith.muli %x4, %w4 : i16
  %s4_4 = arith.addi %s4_3, %t4_4 : i16
  %t4_5 = arith.muli %x5, %w5 : i16
  %s4_5 = arith.addi %s4_4, %t4_5 : i16
  %t4_6 = arith.muli %x7, %w6 : i16
  %s4_6 = arith.addi %s4_5, %t4_6 : i16
  %t4_7 = arith.muli %x8, %w7 : i16
  %s4_7 = arith.addi %s4_6, %t4_7 : i16
  %t4_8 = arith.muli %x9, %w8 : i16
  %s4_8 = arith.addi %s4_7, %t4_8 : i16
  %out4 = tensor.insert %s4_8 into %out3[%i4] : tensor<16xi16>
  %s5_0 = arith.muli %x0, %w0 : i16
  %t5_1 = arith.muli %x1, %w1 : i16
  %s5_1 = arith.addi %s5_0, %t5_1 : i16
  %t5_2 = arith.muli %x2, %w2 : i16
  %s5_2 = arith.addi %s5_1, %t5_2 : i16
  %t5_3 = arith.muli %x4, %w3 : i16
  %s5_3 = arith.addi %s5_2, %t5_3 : i16
  %t5_4 = arith.muli %x5, %w4 : i16
  %s5_4 = arith.addi %s5_3, %t5_4 : i16
  %t5_5 = arith.muli %x6, %w5 : i16
  %s5_5 = arith.addi %s5_4, %t5_5 : i16
  %t5_6 = arith.muli %x8, %w6 : i16
  %s5_6 = arith.addi %s5_5, %t5_6 : i16
  %t5_7 = arith.muli %x9, %w7 : i16
  %s5_7 = arith.addi %s5_6, %t5_7 : i16
  %t5_8 = arith.muli %x10, %w8 : i16
  %s5_8 = arith.addi %s5_7, %t5_8 : i16
  %out5 = tensor.insert %s5_8 into %out4[%i5] : tensor<16xi16>
  %s6_0 = arith.muli %x1, %w0 : i16
  %t6_1 = arith.muli %x2, %w1 : i16
  %s6_1 = arith.addi %s6_0, %t6_1 : i16
  %t6_2 = arith.muli %x3, %w2 : i16
  %s6_2 = arith.addi %s6_1, %t6_2 : i16
  %t6_3 = arith.muli %x5, %w3 : i16
  %s6_3 = arith.addi %s6_2, %t6_3 : i16
  %t6_4 = arith.muli %x6, %w4 : i16
  %s6_4 = arith.addi %s6_3, %t6_4 : i16
  %t6_5 = arith.muli %x7, %w5 : i16
  %s6_5 = arith.addi %s6_4, %t6_5 : i16
  %t6_6 = arith.muli %x9, %w6 : i16
  %s6_6 = arith.addi %s6_5, %t6_6 : i16
  %t6_7 = arith.muli %x10, %w7 : i16
  %s6_7 = arith.addi %s6_6, %t6_7 : i16
  %t6_8 = arith.muli %x11, %w8 : i16
  %s6_8 = arith.addi %s6_7, %t6_8 : i16
  %out6 = tensor.insert %s6_8 into %out5[%i6] : tensor<16xi16>
  %s7_0 = arith.muli %x2, %w0 : i16
  %t7_1 = arith.muli %x3, %w1 : i16
  %s7_1 = arith.addi %s7_0, %t7_1 : i16
  %t7_2 = arith.muli %x4, %w2 : i16
  %s7_2 = arith.addi %s7_1, %t7_2 : i16
  %t7_3 = arith.muli %x6, %w3 : i16
  %s7_3 = arith.addi %s7_2, %t7_3 : i16
  %t7_4 = arith.muli %x7, %w4 : i16
  %s7_4 = arith.addi %s7_3, %t7_4 : i16
  %t7_5 = arith.muli %x8, %w5 : i16
  %s7_5 = arith.addi %s7_4, %t7_5 : i16
  %t7_6 = arith.muli %x10, %w6 : i16
  %s7_6 = arith.addi %s7_5, %t7_6 : i16
  %t7_7 = arith.muli %x11, %w7 : i16
  %s7_7 = arith.addi %s7_6, %t7_7 : i16
  %t7_8 = arith.muli %x12, %w8 : i16
  %s7_8 = arith.addi %s7_7, %t7_8 : i16
  %out7 = tensor.insert %s7_8 into %out6[%i7] : tensor<16xi16>
  %s8_0 = arith.muli %x3, %w0 : i16
  %t8_1 = arith.muli %x4, %w1 : i16
  %s8_1 = arith.addi %s8_0, %t8_1 : i16
  %t8_2 = arith.muli %x5, %w2 : i16
  %s8_2 = arith.addi %s8_1, %t8_2 : i16
  %t8_3 = arith.muli %x7, %w3 : i16
  %s8_3 = arith.addi %s8_2, %t8_3 : i16
  %t8_4 = arith.muli %x8, %w4 : i16
  %s8_4 = arith.addi %s8_3, %t8_4 : i16
  %t8_5 = arith.muli %x9, %w5 : i16
  %s8_5 = arith.addi %s8_4, %t8_5 : i16
  %t8_6 = arith.muli %x11, %w6 : i16
  %s8_6 = arith.addi %s8_5, %t8_6 : i16
  %t8_7 = arith.muli %x12, %w7 : i16
  %s8_7 = arith.addi %s8_6, %t8_7 : i16
  %t8_8 = arith.muli %x13, %w8 : i16
  %s8_8 = arith.addi %s8_7, %t8_8 : i16
  %out8 = tensor.insert %s8_8 into %out7[%i8] : tensor<16xi16>
  %s9_0 = arith.muli %x4, %w0 : i16
  %t9_1 = arith.muli %x5, %w1 : i16
  %s9_1 = arith.addi %s9_0, %t9_1 : i16
  %t9_2 = arith.muli %x6, %w2 : i16
  %s9_2 = arith.addi %s9_1, %t9_2 : i16
  %t9_3 = arith.muli %x8, %w3 : i16
  %s9_3 = arith.addi %s9_2, %t9_3 : i16
  %t9_4 = arith.muli %x9, %w4 : i16
  %s9_4 = arith.addi %s9_3, %t9_4 : i16
  %t9_5 = arith.muli %x10, %w5 : i16
  %s9_5 = arith.addi %s9_4, %t9_5 : i16
  %t9_6 = arith.muli %x12, %w6 : i16
  %s9_6 = arith.addi %s9_5, %t9_6 : i16
  %t9_7 = arith.muli %x13, %w7 : i16
  %s9_7 = arith.addi %s9_6, %t9_7 : i16
  %t9_8 = arith.muli %x14, %w8 : i16
  %s9_8 = arith.addi %s9_7, %t9_8 : i16
  %out9 = tensor.insert %s9_8 into %out8[%i9] : tensor<16xi16>
  %s10_0 = arith.muli %x5, %w0 : i16
  %t10_1 = arith.muli %x6, %w1 : i16
  %s10_1 = arith.addi %s10_0, %t10_1 : i16
  %t10_2 = arith.muli %x7, %w2 : i16
  %s10_2 = arith.addi %s10_1, %t10_2 : i16
  %t10_3 = arith.muli %x9, %w3 : i16
  %s10_3 = arith.addi %s10_2, %t10_3 : i16
  %t10_4 = arith.muli %x10, %w4 : i16
  %s10_4 = arith.addi %s10_3, %t10_4 : i16
  %t10_5 = arith.muli %x11, %w5 : i16
  %s10_5 = arith.addi %s10_4, %t10_5 : i16
  %t10_6 = arith.muli %x13, %w6 : i16
  %s10_6 = arith.addi %s10_5, %t10_6 : i16
  %t10_7 = arith.muli %x14, %w7 : i16
  %s10_7 = arith.addi %s10_6, %t10_7 : i16
  %t10_8 = arith.muli %x15, %w8 : i16
  %s10_8 = arith.addi %s10_7, %t10_8 : i16
  %out10 = tensor.insert %s10_8 into %out9[%i10] : tensor<16xi16>
  %s11_0 = arith.muli %x6, %w0 : i16
  %t11_1 = arith.muli %x7, %w1 : i16
  %s11_1 = arith.addi %s11_0, %t11_1 : i16
  %t11_2 = arith.muli %x8, %w2 : i16
  %s11_2 = arith.addi %s11_1, %t11_2 : i16
  %t11_3 = arith.muli %x10, %w3 : i16
  %s11_3 = arith.addi %s11_2, %t11_3 : i16
  %t11_4 = arith.muli %x11, %w4 : i16
  %s11_4 = arith.addi %s11_3, %t11_4 : i16
  %t11_5 = arith.muli %x12, %w5 : i16
  %s11_5 = arith.addi %s11_4, %t11_5 : i16
  %t11_6 = arith.muli %x14, %w6 : i16
  %s11_6 = arith.addi %s11_5, %t11_6 : i16
  %t11_7 = arith.muli %x15, %w7 : i16
  %s11_7 = arith.addi %s11_6, %t11_7 : i16
  %t11_8 = arith.muli %x0, %w8 : i16
  %s11_8 = arith.addi %s11_7, %t11_8 : i16
  %out11 = tensor.insert %s11_8 into %out10[%i11] : tensor<16xi16>
  %s12_0 = arith.muli %x7, %w0 : i16
  %t12_1 = arith.muli %x8, %w1 : i16
  %s12_1 = arith.addi %s12_0, %t12_1 : i16
  %t12_2 = arith.muli %x9, %w2 : i16
  %s12_2 = arith.addi %s12_1, %t12_2 : i16
  %t12_3 = arith.muli %x11, %w3 : i16
  %s12_3 = arith.addi %s12_2, %t12_3 : i16
  %t12_4 = arith.muli %x12, %w4 : i16
  %s12_4 = arith.addi %s12_3, %t12_4 : i16
  %t12_5 = arith.muli %x13, %w5 : i16
  %s12_5 = arith.addi %s12_4, %t12_5 : i16
  %t12_6 = arith.muli %x15, %w6 : i16
  %s12_6 = arith.addi %s12_5, %t12_6 : i16
  %t12_7 = arith.muli %x0, %w7 : i16
  %s12_7 = arith.addi %s12_6, %t12_7 : i16
  %t12_8 = arith.muli %x1, %w8 : i16
  %s12_8 = arith.addi %s12_7, %t12_8 : i16
  %out12 = tensor.insert %s12_8 into %out11[%i12] : tensor<16xi16>
  %s13_0 = arith.muli %x8, %w0 : i16
  %t13_1 = arith.muli %x9, %w1 : i16
  %s13_1 = arith.addi %s13_0, %t13_1 : i16
  %t13_2 = arith.muli %x10, %w2 : i16
  %s13_2 = arith.addi %s13_1, %t13_2 : i16
  %t13_3 = arith.muli %x12, %w3 : i16
  %s13_3 = arith.addi %s13_2, %t13_3 : i16
  %t13_4 = arith.muli %x13, %w4 : i16
  %s13_4 = arith.addi %s13_3, %t13_4 : i16
  %t13_5 = arith.muli %x14, %w5 : i16
  %s13_5 = arith.addi %s13_4, %t13_5 : i16
  %t13_6 = arith.muli %x0, %w6 : i16
  %s13_6 = arith.addi %s13_5, %t13_6 : i16
  %t13_7 = arith.muli %x1, %w7 : i16
  %s13_7 = arith.addi %s13_6, %t13_7 : i16
  %t13_8 = arith.muli %x2, %w8 : i16
  %s13_8 = arith.addi %s13_7, %t13_8 : i16
  %out13 = tensor.insert %s13_8 into %out12[%i13] : tensor<16xi16>
  %s14_0 = arith.muli %x9, %w0 : i16
  %t14_1 = arith.muli %x10, %w1 : i16
  %s14_1 = arith.addi %s14_0, %t14_1 : i16
  %t14_2 = arith.muli %x11, %w2 : i16
  %s14_2 = arith.addi %s14_1, %t14_2 : i16
  %t14_3 = arith.muli %x13, %w3 : i16
  %s14_3 = arith.addi %s14_2, %t14_3 : i16
  %t14_4 = arith.muli %x14, %w4 : i16
  %s14_4 = arith.addi %s14_3, %t14_4 : i16
  %t14_5 = arith.muli %x15, %w5 : i16
  %s14_5 = arith.addi %s14_4, %t14_5 : i16
  %t14_6 = arith.muli %x1, %w6 : i16
  %s14_6 = arith.addi %s14_5, %t14_6 : i16
  %t14_7 = arith.muli %x2, %w7 : i16
  %s14_7 = arith.addi %s14_6, %t14_7 : i16
  %t14_8 = arith.muli %x3, %w8 : i16
  %s14_8 = arith.addi %s14_7, %t14_8 : i16
  %out14 = tensor.insert %s14_8 into %out13[%i14] : tensor<16xi16>
  %s15_0 = arith.muli %x10, %w0 : i16
  %t15_1 = arith.muli %x11, %w1 : i16
  %s15_1 = arith.addi %s15_0, %t15_1 : i16
  %t15_2 = arith.muli %x12, %w2 : i16
  %s15_2 = arith.addi %s15_1, %t15_2 : i16
  %t15_3 = arith.muli %x14, %w3 : i16
  %s15_3 = arith.addi %s15_2, %t15_3 : i16
  %t15_4 = arith.muli %x15, %w4 : i16
  %s15_4 = arith.addi %s15_3, %t15_4 : i16
  %t15_5 = arith.muli %x0, %w5 : i16
  %s15_5 = arith.addi %s15_4, %t15_5 : i16
  %t15_6 = arith.muli %x2, %w6 : i16
  %s15_6 = arith.addi %s15_5, %t15_6 : i16
  %t15_7 = arith.muli %x3, %w7 : i16
  %s15_7 = arith.addi %s15_6, %t15_7 : i16
  %t15_8 = arith.muli %x4, %w8 : i16
  %s15_8 = arith.addi %s15_7, %t15_8 : i16
  %out15 = tensor.insert %s15_8 into %out14[%i15] : tensor<16xi16>
  return %out15 : tensor<16xi16>
}
