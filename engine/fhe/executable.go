package fhe

import "encoding/json"

// Executable is a compiled circuit as plain data. It is read from JSON, or written as a composite literal.
type Executable struct {
	Name string `json:"name"`
	Spec Spec   `json:"spec"`
	// Values lists the types of the ciphertexts by number. The first are the inputs, and one instruction gives each other.
	Values       []Type        `json:"values"`
	Outputs      []int         `json:"outputs"` // numbers of values
	Tables       []Table       `json:"tables"`
	Instructions []Instruction `json:"instructions"`
}

// Spec is all that a client knows of an executable.
type Spec struct {
	Parameters Parameters `json:"parameters"`
	Keys       []Key      `json:"keys"`
	Inputs     []Type     `json:"inputs"`
	Outputs    []Type     `json:"outputs"`
}

// The schemes.
const (
	BGV  = "bgv"
	BFV  = "bfv"
	CKKS = "ckks"
)

// Parameters describes the scheme and its ring. Lattigo checks no security level: the compiler has.
type Parameters struct {
	Scheme     string `json:"scheme"`
	RingDegree int    `json:"ring_degree"`
	// Slots is N / 2 or N. With N, CKKS takes the conjugate-invariant ring. BGV and BFV then fill both rows, and a
	// shift of N / 2 or more swaps them.
	Slots         int      `json:"slots"`
	Primes        []uint64 `json:"primes"`         // Q
	SpecialPrimes []uint64 `json:"special_primes"` // P
	PlainModulus  uint64   `json:"plain_modulus"`  // T, or 0 in CKKS
	PublicKey     bool     `json:"public_key"`
	// Rounds says that a rotation rounds the lowest digit away, and that its key has no row for it.
	Rounds        bool           `json:"rounds"`
	Bootstrapping *Bootstrapping `json:"bootstrapping"` // nil if no instruction bootstraps
}

// Bootstrapping describes how a ciphertext gets its levels back.
//
// The steps run in their slim order: slots to coefficients, raising the modulus, coefficients to slots, and a
// sine that takes the multiples of Q[0] away. Real values then need one sine in place of two, and the first step is cheap.
type Bootstrapping struct {
	Period int     `json:"period"` // of all values, in slots
	Lower  int     `json:"lower"`  // the primes above Q[0] that take slots to coefficients
	Gain   float64 `json:"gain"`   // which that step multiplies by
	// Upper holds the primes above Q: those of the sine, then those that take coefficients to slots.
	Upper         []uint64 `json:"upper"`
	SpecialPrimes []uint64 `json:"special_primes"`
	// Twice says that a second pass bootstraps the error of the first, with a multiplier Narrowing times as large.
	Twice     bool  `json:"twice"`
	Narrowing int64 `json:"narrowing"`
	// EphemeralWeight is the Hamming weight of the secret under which the modulus is raised.
	EphemeralWeight int `json:"ephemeral_weight"`
	// Multiples is the most multiples of Q[0] that the sine takes away.
	//
	// Under an ephemeral secret of weight 32, a coefficient holds 13 once in 2^55, and more once in 2^69. Lattigo's usual
	// polynomial reaches 15, but is 30 times as far off at 13 as one that is fitted up to there.
	Multiples    int `json:"multiples"`
	SineDegree   int `json:"sine_degree"`
	DoubleAngles int `json:"double_angles"`
	// FewKeys says that only the keys that the engine uses are sent. Without it, they are those that Lattigo would use.
	FewKeys bool `json:"few_keys"`
}

// Key describes an evaluation key.
type Key struct {
	Shift         int    `json:"shift"`      // 0 for relinearization
	DigitBits     int    `json:"digit_bits"` // 0 for whole primes
	Level         int    `json:"level"`      // the highest at which it is used
	GaloisElement uint64 `json:"galois_element"`
	UnusedRows    int    `json:"unused_rows"` // so many rows at the start are not sent
}

// Type describes a ciphertext, or a plaintext if its degree is 0.
type Type struct {
	Level    int     `json:"level"`
	Scale    float64 `json:"scale"`
	Degree   int     `json:"degree"`
	Extended bool    `json:"extended"` // modulo P too
}

// Table describes some rows of slots that become plaintexts of one type.
type Table struct {
	Type   Type `json:"type"`
	Factor bool `json:"factor"` // for products, and not for sums
	Late   bool `json:"late"`   // it depends on a public argument, so it comes with each evaluation
	Rows   int  `json:"rows"`
	// CachedRows is how many rows at the start are kept encoded. The rest are encoded at each use.
	CachedRows int `json:"cached_rows"`
}

// Instruction computes values from earlier ones. Its opcode says which of the fields after Operands it reads.
type Instruction struct {
	Opcode    string      `json:"opcode"`
	Results   []int       `json:"results"`
	Operands  []int       `json:"operands"`
	Table     int         `json:"table"`
	Rows      []int       `json:"rows"`
	Shifts    []int       `json:"shifts"`
	Keys      []int       `json:"keys"` // numbers in Spec.Keys, with -1 for a shift of 0
	DigitBits int         `json:"digit_bits"`
	Amount    json.Number `json:"amount"` // an integer of any size; empty for 0
	Place     int         `json:"place"`  // in the user's source, which only the compiler reads
}
