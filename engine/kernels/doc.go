// Package kernels computes on the residues of a polynomial modulo one prime, with vector instructions.
//
// Every kernel takes reduced residues and gives reduced ones, so all paths give the same words as Lattigo's scalar
// code. That code is the fallback, for other processors and for primes of more than 60 bits. The assembly is written by
// the program in generate/.
//
// The length of a kernel's output is a multiple of 64. The output may be one of the inputs, unless the kernel says not.
package kernels
