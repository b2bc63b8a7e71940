package fhe

import (
	"math"
	"time"
)

// The requests to a program's worker when it is its own client.
const (
	// requestKeys replaces all keys with fresh ones. It must come first.
	requestKeys = 'k'
	// requestRun has a table of the inputs, and each late table. The answer is a table of the outputs, and a row of the
	// nanoseconds taken to encrypt, to evaluate and to decrypt.
	requestRun = 'r'
	// requestNoise is answered by the noise budget of the last run.
	requestNoise = 'n'
	// requestLaps is answered by the nanoseconds of each op of the last run, if the program notes them.
	requestLaps = 'l'
)

// sessionHandlers pass keys and ciphertexts as they would be sent, between the times that they take.
func sessionHandlers(e *Evaluator) handlers {
	var client *Client
	return handlers{
		requestKeys: func(_ [][]byte, r reply) {
			client = NewClient(e.program)
			client.DrawSecret()
			client.EvaluationKeys(e.SetKey)
			r.with()
		},
		requestRun: func(parts [][]byte, r reply) {
			vectors, late := rowsIn(parts[0]), e.program.lateTables(parts[1:])
			var times Row
			timed := func(step func()) {
				start := time.Now()
				step()
				times = append(times, uint64(time.Since(start).Nanoseconds()))
			}
			var outputs []*Ciphertext
			var results []Row
			timed(func() {
				for i, vector := range vectors {
					client.Encrypt(i, vector)
				}
			})
			e.SetInputs(client.Pack(client.Inputs))
			timed(func() { outputs = e.Run(late) })
			client.SetOutputs(e.Pack(outputs))
			timed(func() { results = client.Decrypt() })
			r.with(table(results...), table(times))
		},
		requestNoise: func(_ [][]byte, r reply) { r.with(table(Row{math.Float64bits(client.NoiseBudget())})) },
		requestLaps:  func(_ [][]byte, r reply) { r.with(table(e.laps)) },
	}
}
