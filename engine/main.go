// This command makes keys, encrypts and decrypts for any program. It is told the parameters as JSON, and has no circuit.
package main

import (
	"encoding/json"

	"slotwise/engine/fhe"
)

func main() {
	fhe.ClientMain(func(description []byte) (*fhe.Program, error) {
		var read struct {
			fhe.Program
			Bootstrapping *fhe.Bootstrapping
		}
		err := json.Unmarshal(description, &read)
		if read.Bootstrapping != nil {
			read.Program.Bootstrapping = read.Bootstrapping
		}
		return &read.Program, err
	})
}
