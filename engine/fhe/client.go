package fhe

import (
	"errors"
	"math"
	"math/big"

	"github.com/tuneinsight/lattigo/v6/core/rlwe"
)

// Client makes keys, encrypts and decrypts. It holds the secret key, or else only a public one.
type Client struct {
	*context
	secret    *rlwe.SecretKey
	encryptor *rlwe.Encryptor
	isPublic  bool // whether the encryptor has a public key
	decryptor *rlwe.Decryptor
	evaluator evaluator
	lent      []*Ciphertext // by the last call of Encrypt or Unpack
	bootstrappingSecrets
}

// NewClient returns a client that has no key yet.
func NewClient(spec *Spec) (*Client, error) {
	c, err := newContext(spec)
	if err != nil {
		return nil, err
	}
	return &Client{context: c, evaluator: evaluator{c.basis, newArena(c.n, 1), nil}}, nil
}

// GenerateSecret makes a fresh secret key.
func (c *Client) GenerateSecret() { c.setSecret(rlwe.NewKeyGenerator(c.params).GenSecretKeyNew()) }

// AppendSecretKey packs the secret key.
func (c *Client) AppendSecretKey(data []byte) ([]byte, error) {
	if c.secret == nil {
		return nil, errNoSecret
	}
	return c.appendPolys(data, c.secret.Value), nil
}

// SetSecretKey takes a secret key as AppendSecretKey packs it.
func (c *Client) SetSecretKey(data []byte) error {
	secret := rlwe.NewSecretKey(c.params)
	if err := c.unpackPolys("the secret key", data, secret.Value); err != nil {
		return err
	}
	c.setSecret(secret)
	return nil
}

func (c *Client) setSecret(secret *rlwe.SecretKey) {
	c.secret, c.decryptor, c.bootstrappingSecrets = secret, rlwe.NewDecryptor(c.params, secret), bootstrappingSecrets{}
	if c.isPublic = c.spec.Parameters.PublicKey; c.isPublic {
		c.encryptor = rlwe.NewEncryptor(c.params, rlwe.NewKeyGenerator(c.params).GenPublicKeyNew(secret))
	} else {
		c.encryptor = rlwe.NewEncryptor(c.params, secret)
	}
}

// AppendPublicKey makes a public key for the secret key, and packs it.
func (c *Client) AppendPublicKey(data []byte) ([]byte, error) {
	if c.secret == nil {
		return nil, errNoSecret
	}
	return c.appendPolys(data, rlwe.NewKeyGenerator(c.params).GenPublicKeyNew(c.secret).Value...), nil
}

// SetPublicKey takes a public key, which is all that Encrypt needs.
func (c *Client) SetPublicKey(data []byte) error {
	public := rlwe.NewPublicKey(c.params)
	if err := c.unpackPolys("the public key", data, public.Value...); err != nil {
		return err
	}
	c.encryptor, c.isPublic = rlwe.NewEncryptor(c.params, public), true
	return nil
}

// DrawsMasks returns whether Encrypt uses a public key, and so draws a mask for each ciphertext.
func (c *Client) DrawsMasks() bool { return c.isPublic }

// Encrypt encrypts a row for each of some inputs. The ciphertexts last until the next call of Encrypt or Unpack.
func (c *Client) Encrypt(inputs []int, rows []Row) ([]*Ciphertext, error) {
	if c.encryptor == nil {
		return nil, errors.New("the client has no key to encrypt with")
	}
	if err := c.checkRows(rows, len(inputs)); err != nil {
		return nil, err
	}
	c.takeBack()
	for i, number := range inputs {
		if err := checkNumber("input", number, len(c.spec.Inputs)); err != nil {
			return nil, err
		}
		c.lent = append(c.lent, c.encryptRow(rows[i], c.spec.Inputs[number]))
	}
	return c.lent, nil
}

func (c *Client) encryptRow(row Row, t Type) *Ciphertext {
	e, metadata := c.evaluator, c.codec.metadata()
	encoded, encrypted := e.newCiphertext(shape{0, t.Level, false}), e.newCiphertext(shape{1, t.Level, false})
	defer e.free(encoded)
	e.transformAll(encoded.parts[0], c.codec.encode(row, t.Scale, false), e.listPrimes(t.Level, false), false)
	element := c.viewAsElement(encoded, metadata).Element
	must(c.encryptor.Encrypt(&rlwe.Plaintext{Element: element, Value: element.Value[0]}, c.viewAsElement(encrypted, metadata)))
	return encrypted
}

// Unpack reads a packed ciphertext of each type. They last until the next call of Encrypt or Unpack.
func (c *Client) Unpack(types []Type, parts [][]byte) ([]*Ciphertext, error) {
	if len(parts) != len(types) {
		return nil, FormatErrorf("there are %d ciphertexts, not %d", len(parts), len(types))
	}
	c.takeBack()
	for i, t := range types {
		if err := c.checkPackable(t); err != nil {
			return nil, err
		}
		ciphertext, err := c.evaluator.unpack(parts[i], t.shape())
		if err != nil {
			return nil, err
		}
		c.lent = append(c.lent, ciphertext)
	}
	return c.lent, nil
}

func (c *Client) takeBack() {
	c.evaluator.free(c.lent...)
	c.lent = nil
}

// Decrypt returns the slots of a ciphertext of each type.
func (c *Client) Decrypt(types []Type, ciphertexts []*Ciphertext) ([]Row, error) {
	if c.secret == nil {
		return nil, errNoSecret
	}
	rows := make([]Row, len(ciphertexts))
	for i, ciphertext := range ciphertexts {
		rows[i] = c.codec.decode(c.basis, c.decryptToPlaintext(ciphertext), types[i].Scale)[:c.spec.Parameters.Slots]
	}
	return rows, nil
}

func (c *Client) decryptToPlaintext(output *Ciphertext) *rlwe.Plaintext {
	return c.decryptor.DecryptNew(c.viewAsElement(output, c.codec.metadata()))
}

// MeasureNoiseBudget returns the bits by which the noisiest of some BGV or BFV ciphertexts stays under Q / 2.
func (c *Client) MeasureNoiseBudget(ciphertexts []*Ciphertext) (float64, error) {
	if c.secret == nil {
		return 0, errNoSecret
	}
	if c.spec.Parameters.Scheme == CKKS || len(ciphertexts) == 0 {
		return 0, FormatErrorf("a noise budget needs a BGV or BFV ciphertext")
	}
	budget := math.Inf(1)
	for _, ciphertext := range ciphertexts {
		ringQ, noise := c.params.RingQ().AtLevel(ciphertext.level), c.decryptToPlaintext(ciphertext).Value
		ringQ.INTT(noise, noise)
		ringQ.MulScalar(noise, c.spec.Parameters.PlainModulus, noise)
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
		budget = min(budget, log2(ringQ.Modulus())-log2(largest)-1)
	}
	return budget, nil
}

// log2 returns the logarithm of a number that may be too large for a float64.
func log2(number *big.Int) float64 {
	mantissa := new(big.Float)
	exponent := new(big.Float).SetInt(number).MantExp(mantissa)
	fraction, _ := mantissa.Float64()
	return float64(exponent) + math.Log2(fraction)
}
