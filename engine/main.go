//go:build !wasm

// This command is slotwise's engine. It answers requests on its standard input, as a client and as a server.
package main

import "slotwise/engine/worker"

func main() { worker.Main(nil) }
