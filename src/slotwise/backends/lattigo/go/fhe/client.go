package fhe

import (
	"math"
	"math/big"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
)

// Client holds the secret key.
type Client struct {
	program   *Program
	codec     codec
	secret    *rlwe.SecretKey
	encryptor *rlwe.Encryptor
	decryptor *rlwe.Decryptor
}

// NewClient draws a fresh secret key.
func NewClient(program *Program) *Client {
	c := &Client{program: program, codec: newCodec(program)}
	params := c.codec.parameters()
	generator := rlwe.NewKeyGenerator(params)
	c.secret = generator.GenSecretKeyNew()
	c.encryptor, c.decryptor = rlwe.NewEncryptor(params, c.secret), rlwe.NewDecryptor(params, c.secret)
	if program.PublicKey {
		c.encryptor = rlwe.NewEncryptor(params, generator.GenPublicKeyNew(c.secret))
	}
	return c
}

// EvaluationKeys makes the keys that the program uses, each only up to the level at which it is used.
func (c *Client) EvaluationKeys() *rlwe.MemEvaluationKeySet {
	params := c.codec.parameters()
	generator := rlwe.NewKeyGenerator(params)
	var relinearization *rlwe.RelinearizationKey
	if level := c.program.RelinearizationLevel; level >= 0 {
		relinearization = generator.GenRelinearizationKeyNew(c.secret, rlwe.EvaluationKeyParameters{LevelQ: &level})
	}
	rotations := make([]*rlwe.GaloisKey, len(c.program.Rotations))
	for i, rotation := range c.program.Rotations {
		upTo := rlwe.EvaluationKeyParameters{LevelQ: &rotation.Level}
		rotations[i] = generator.GenGaloisKeyNew(params.GaloisElement(rotation.Shift), c.secret, upTo)
	}
	return rlwe.NewMemEvaluationKeySet(relinearization, rotations...)
}

// Encrypt takes one row for each input of the program.
func (c *Client) Encrypt(rows []Row) []*Ciphertext {
	inputs := make([]*Ciphertext, len(c.program.InputScales))
	for i, scale := range c.program.InputScales {
		var err error
		inputs[i], err = c.encryptor.EncryptNew(c.codec.term(rows[i], c.codec.parameters().MaxLevel(), scale))
		must(err)
	}
	return inputs
}

// Decrypt gives the slots of each output of the program.
func (c *Client) Decrypt(outputs []*Ciphertext) []Row {
	rows := make([]Row, len(outputs))
	for i, output := range outputs {
		rows[i] = c.codec.decode(c.decryptor.DecryptNew(output), c.program.OutputScales[i])
	}
	return rows
}

// NoiseBudget measures the bits by which the noisiest of some BGV or BFV ciphertexts stays under Q / 2.
func (c *Client) NoiseBudget(outputs []*Ciphertext) int {
	budget := math.MaxInt
	for _, output := range outputs {
		ringQ, noise := c.codec.parameters().RingQ().AtLevel(output.Level()), c.decryptor.DecryptNew(output).Value
		ringQ.INTT(noise, noise)
		ringQ.MulScalar(noise, c.program.T, noise)
		coefficients := make([]*big.Int, ringQ.N())
		for i := range coefficients {
			coefficients[i] = new(big.Int)
		}
		ringQ.PolyToBigintCentered(noise, 1, coefficients)
		for _, coefficient := range coefficients {
			budget = min(budget, ringQ.Modulus().BitLen()-1-coefficient.BitLen())
		}
	}
	return budget
}
