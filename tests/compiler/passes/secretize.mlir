// RUN: secretize

// CHECK: func.func private @helper(%x: i16)
func.func private @helper(%x: i16) -> i16 {
  return %x : i16
}

// CHECK: func.func @main(%a: tensor<4xi16> {secret.secret}, %b: i16 {secret.secret})
func.func @main(%a: tensor<4xi16>, %b: i16) -> i16 {
  %r = func.call @helper(%b) : (i16) -> i16
  return %r : i16
}
