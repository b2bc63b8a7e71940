// Package fhe runs an Executable: a Client makes keys, encrypts and decrypts, and a Server evaluates.
//
// The compiler has fixed every level and scale, so nothing here tracks scales: one is given when a ciphertext is
// encrypted and again when it is decrypted. Keys, encryption and all sampling are Lattigo's. The evaluator computes one
// prime at a time, with package kernels.
package fhe
