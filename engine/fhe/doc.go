// Package fhe runs an Executable on Lattigo: a Client makes keys, encrypts and decrypts, and a Server evaluates.
//
// The compiler has fixed every level and scale, so nothing here tracks scales: one is given when a ciphertext is
// encrypted and again when it is decrypted. All arithmetic is Lattigo's, called one prime at a time.
package fhe
