// This library is the engine's client in WebAssembly. Its host writes a message where reserve says, and calls answer.
package main

import (
	"unsafe"

	"slotwise/engine/worker"
)

var (
	client         worker.Client
	message, reply []byte
)

// reserve returns the address of room for the next message.
//
//go:wasmexport reserve
func reserve(size uint32) *byte {
	message = make([]byte, size)
	return unsafe.SliceData(message)
}

// answer answers that message, and returns the address of the reply.
//
//go:wasmexport answer
func answer() *byte {
	message, reply = nil, client.Answer(message)
	return unsafe.SliceData(reply)
}

//go:wasmexport reply_size
func replySize() uint32 { return uint32(len(reply)) }

func main() {}
