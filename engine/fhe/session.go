package fhe

import (
	"iter"
	"math"
	"time"
)

// The requests to a program's worker when it is its own client.
const (
	// requestKeys replaces all keys with fresh ones. It must come first. It is answered by an empty part as each is made.
	requestKeys = 'k'
	// requestRun has a table of the inputs, and each late table. The answer is a table of the outputs, and a row of the
	// nanoseconds taken to encrypt, to evaluate and to decrypt.
	requestRun = 'r'
	// requestNoise is answered by the noise budget of the last run.
	requestNoise = 'n'
	// requestLaps is answered by the nanoseconds of each op of the last run, if the program notes them.
	requestLaps = 'l'
	// requestBegin has what requestRun has, and only encrypts. Each requestStep then runs one op, if the program notes laps.
	requestBegin = 'b'
	requestStep  = 't'
	// requestPeek has a row of a buffer's number and the bits of its scale. It is answered by a table of its slots.
	requestPeek = 'o'
)

// sessionHandlers pass keys and ciphertexts as they would be sent, between the times that they take.
func sessionHandlers(e *Evaluator) handlers {
	var client *Client
	var step func() (struct{}, bool)
	encrypt := func(vectors []Row) {
		for i, vector := range vectors {
			client.Encrypt(i, vector)
		}
	}
	return handlers{
		requestKeys: func(_ [][]byte, r reply) {
			client = NewClient(e.program)
			client.DrawSecret()
			r.word(len(client.keySizes(e.program)))
			client.EvaluationKeys(func(number int, data []byte) {
				e.SetKey(number, data)
				r.part(nil)
				exitOn(r.out.Flush())
			})
		},
		requestRun: func(parts [][]byte, r reply) {
			vectors, late := rowsIn(parts[0]), e.program.lateTables(parts[1:])
			var times Row
			timed := func(work func()) {
				start := time.Now()
				work()
				times = append(times, uint64(time.Since(start).Nanoseconds()))
			}
			var outputs []*Ciphertext
			var results []Row
			timed(func() { encrypt(vectors) })
			e.SetInputs(client.Pack(client.Inputs))
			timed(func() { outputs = e.Run(late) })
			client.SetOutputs(e.Pack(outputs))
			timed(func() { results = client.Decrypt() })
			r.with(table(results...), table(times))
		},
		requestBegin: func(parts [][]byte, r reply) {
			encrypt(rowsIn(parts[0]))
			e.SetInputs(client.Pack(client.Inputs))
			step, _ = iter.Pull(func(yield func(struct{}) bool) {
				e.pause = func() { yield(struct{}{}) }
				e.Run(e.program.lateTables(parts[1:]))
			})
			r.with()
		},
		requestStep: func(_ [][]byte, r reply) {
			step()
			r.with()
		},
		requestPeek: func(parts [][]byte, r reply) {
			words := rowsIn(parts[0])[0]
			r.with(table(client.slots(e.buffers[words[0]], math.Float64frombits(words[1]))))
		},
		requestNoise: func(_ [][]byte, r reply) { r.with(table(Row{math.Float64bits(client.NoiseBudget())})) },
		requestLaps:  func(_ [][]byte, r reply) { r.with(table(e.laps)) },
	}
}
