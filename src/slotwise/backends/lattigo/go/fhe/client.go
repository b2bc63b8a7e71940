package fhe

import (
	"math"
	"math/big"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
)

// Client holds the secret key.
type Client struct {
	*basis
	// Inputs are left here by Encrypt, and Outputs are taken from here by Decrypt.
	Inputs, Outputs []*Ciphertext

	program   *Program
	codec     codec
	secret    *rlwe.SecretKey
	encryptor *rlwe.Encryptor
	decryptor *rlwe.Decryptor
}

// NewClient draws a fresh secret key.
func NewClient(program *Program) *Client {
	c := &Client{program: program, codec: newCodec(program)}
	c.basis = newBasis(c.codec.parameters())
	generator := rlwe.NewKeyGenerator(c.params)
	c.secret = generator.GenSecretKeyNew()
	c.encryptor, c.decryptor = rlwe.NewEncryptor(c.params, c.secret), rlwe.NewDecryptor(c.params, c.secret)
	if program.PublicKey {
		c.encryptor = rlwe.NewEncryptor(c.params, generator.GenPublicKeyNew(c.secret))
	}
	for _, input := range program.Inputs {
		c.Inputs = append(c.Inputs, new(Ciphertext))
		c.reshape(c.Inputs[len(c.Inputs)-1], shape{1, input.Level, false})
	}
	for range program.Outputs {
		c.Outputs = append(c.Outputs, new(Ciphertext))
	}
	return c
}

// Encrypt takes one row for each input of the program.
func (c *Client) Encrypt(rows []Row) {
	for i, input := range c.program.Inputs {
		plaintext := c.codec.term(rows[i], input)
		must(c.encryptor.Encrypt(plaintext, c.element(c.Inputs[i], *plaintext.MetaData)))
	}
}

// Decrypt gives the slots of each output of the program.
func (c *Client) Decrypt() []Row {
	rows := make([]Row, len(c.Outputs))
	for i, output := range c.Outputs {
		rows[i] = c.codec.decode(c.decrypted(output), c.program.Outputs[i].Scale)[:c.program.Slots]
	}
	return rows
}

func (c *Client) decrypted(output *Ciphertext) *rlwe.Plaintext {
	return c.decryptor.DecryptNew(c.element(output, c.codec.metadata()))
}

// NoiseBudget measures the bits by which the noisiest BGV or BFV output stays under Q / 2.
func (c *Client) NoiseBudget() float64 {
	budget := math.Inf(1)
	for _, output := range c.Outputs {
		ringQ, noise := c.params.RingQ().AtLevel(output.level), c.decrypted(output).Value
		ringQ.INTT(noise, noise)
		ringQ.MulScalar(noise, c.program.T, noise)
		coefficients, largest := make([]*big.Int, c.n), big.NewInt(1)
		for i := range coefficients {
			coefficients[i] = new(big.Int)
		}
		ringQ.PolyToBigintCentered(noise, 1, coefficients)
		for _, coefficient := range coefficients {
			if coefficient.CmpAbs(largest) > 0 {
				largest.Abs(coefficient)
			}
		}
		ratio, _ := new(big.Rat).SetFrac(ringQ.Modulus(), largest).Float64()
		budget = min(budget, math.Log2(ratio)-1)
	}
	return budget
}
