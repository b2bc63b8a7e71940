package fhe

import (
	"math"
	"math/big"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
)

// Client holds the secret key, or else only a public one.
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

// NewClient has no key yet.
func NewClient(program *Program) *Client {
	c := &Client{program: program, codec: newCodec(program)}
	c.basis = newBasis(c.codec.parameters())
	for range program.Inputs {
		c.Inputs = append(c.Inputs, new(Ciphertext))
	}
	for range program.Outputs {
		c.Outputs = append(c.Outputs, new(Ciphertext))
	}
	return c
}

// DrawSecret makes a fresh secret key.
func (c *Client) DrawSecret() { c.use(rlwe.NewKeyGenerator(c.params).GenSecretKeyNew()) }

// SetSecret takes a secret key as it is stored.
func (c *Client) SetSecret(data []byte) {
	secret := rlwe.NewSecretKey(c.params)
	c.unpackPolys(data, secret.Value)
	c.use(secret)
}

func (c *Client) use(secret *rlwe.SecretKey) {
	c.secret, c.encryptor, c.decryptor = secret, rlwe.NewEncryptor(c.params, secret), rlwe.NewDecryptor(c.params, secret)
	if c.program.PublicKey {
		c.SetPublicKey(c.PublicKey())
	}
}

// PublicKey makes one for the secret key, as it is sent.
func (c *Client) PublicKey() []byte {
	return c.packPolys(rlwe.NewKeyGenerator(c.params).GenPublicKeyNew(c.secret).Value...)
}

// SetPublicKey is all that Encrypt needs.
func (c *Client) SetPublicKey(data []byte) {
	public := rlwe.NewPublicKey(c.params)
	c.unpackPolys(data, public.Value...)
	c.encryptor = rlwe.NewEncryptor(c.params, public)
}

// Encrypt fills one of the Inputs, and returns it.
func (c *Client) Encrypt(number int, row Row) *Ciphertext {
	how, input := c.program.Inputs[number], c.Inputs[number]
	plaintext := c.codec.term(row, how)
	c.reshape(input, how.shape())
	must(c.encryptor.Encrypt(plaintext, c.element(input, *plaintext.MetaData)))
	return input
}

// SetOutputs takes them as Pack gives them.
func (c *Client) SetOutputs(parts [][]byte) {
	for i, output := range c.program.Outputs {
		c.unpack(parts[i], c.Outputs[i], output.shape())
	}
}

// Decrypt gives the slots of each output of the program.
func (c *Client) Decrypt() []Row {
	rows := make([]Row, len(c.Outputs))
	for i, output := range c.Outputs {
		rows[i] = c.slots(output, c.program.Outputs[i].Scale)
	}
	return rows
}

func (c *Client) slots(ciphertext *Ciphertext, scale float64) Row {
	return c.codec.decode(c.decrypted(ciphertext), scale)[:c.program.Slots]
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
