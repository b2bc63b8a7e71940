package worker

import (
	"bufio"
	"crypto/rand"
)

// bufferRandomness makes crypto/rand read the system's generator in blocks, until the function it returns is called.
//
// Lattigo asks for four bytes at a time while it places the coefficients of a mask. Where each read is a system call,
// as on Linux before 6.11, that takes longer than all the rest of an encryption. The bytes are still the system's, each
// is used once, and those left over are dropped. Requests are answered one at a time, so nothing else reads meanwhile.
func bufferRandomness() (restore func()) {
	system := rand.Reader
	rand.Reader = bufio.NewReader(system)
	return func() { rand.Reader = system }
}
