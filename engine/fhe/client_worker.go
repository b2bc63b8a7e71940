package fhe

// The requests to a client's worker, beside requestSizes.
const (
	// requestProgram has the program's description. It must come first.
	requestProgram = 'p'
	// requestDraw is answered by a fresh secret key.
	requestDraw = 'g'
	// requestSetSecret and requestSetPublic each have a key.
	requestSetSecret = 'S'
	requestSetPublic = 'P'
	// requestPublic and requestEvaluationKeys are answered by keys for the secret.
	requestPublic         = 'u'
	requestEvaluationKeys = 'v'
	// requestEncrypt has a row of the numbers of some inputs, and a table of their slots. It is answered by those inputs.
	requestEncrypt = 'e'
	// requestDecrypt has the outputs, and is answered by a table of their slots.
	requestDecrypt = 'd'
)

// ClientMain answers requests on standard input until that is closed.
func ClientMain(read func(description []byte) (*Program, error)) {
	var c *Client
	serve(handlers{
		requestProgram: func(parts [][]byte, r reply) {
			program, err := read(parts[0])
			exitOn(err)
			c = NewClient(program)
			r.with()
		},
		requestSizes: func(_ [][]byte, r reply) { r.with(c.sizes(c.program)...) },
		requestDraw: func(_ [][]byte, r reply) {
			c.DrawSecret()
			r.with(c.packPolys(c.secret.Value))
		},
		requestSetSecret: func(parts [][]byte, r reply) {
			c.SetSecret(parts[0])
			r.with()
		},
		requestSetPublic: func(parts [][]byte, r reply) {
			c.SetPublicKey(parts[0])
			r.with()
		},
		requestPublic: func(_ [][]byte, r reply) { r.with(c.PublicKey()) },
		requestEvaluationKeys: func(_ [][]byte, r reply) {
			r.word(len(c.keySizes(c.program)))
			c.EvaluationKeys(func(_ int, data []byte) { r.part(data) })
		},
		requestEncrypt: func(parts [][]byte, r reply) {
			var inputs []*Ciphertext
			vectors := rowsIn(parts[1])
			for i, number := range rowsIn(parts[0])[0] {
				inputs = append(inputs, c.Encrypt(int(number), vectors[i]))
			}
			r.with(c.Pack(inputs)...)
		},
		requestDecrypt: func(parts [][]byte, r reply) {
			c.SetOutputs(parts)
			r.with(table(c.Decrypt()...))
		},
	})
}
