package fhe

import (
	"bytes"
	"hash/crc32"
	"os"
	"slices"
	"sync"
)

// A dot unpacks its stored operands about this much at a time.
const dotPieceBytes = 8 << 20

// Unpacked stored inputs that wait for a later reader take about this much at most. Any other is read again.
var mostWaitingBytes int64 = 256 << 20

// storedInput is a packed ciphertext that a client's evaluations share. It is in memory, or else in a file.
type storedInput struct {
	data     []byte
	path     string
	offset   int64
	checksum uint32 // the CRC-32 of its bytes in the file
}

// StoredError says that a stored input's file no longer holds it. It names no path, since clients may see it.
type StoredError struct{ cause string }

func (e *StoredError) Error() string { return "the file of a stored argument " + e.cause }

// Store keeps a packed ciphertext for each of some inputs of a client, in place of any earlier one.
func (s *Server) Store(client int64, inputs []int, parts [][]byte) error {
	if len(parts) != len(inputs) {
		return FormatErrorf("there are %d ciphertexts, not %d", len(parts), len(inputs))
	}
	return s.keep(client, inputs, func(i int) (*storedInput, error) {
		return &storedInput{data: bytes.Clone(parts[i])}, checkSize("a ciphertext", parts[i], s.measureInput(inputs[i]))
	})
}

// StoreFile is Store for ciphertexts that stay in a file. It reads none: each is checked whenever it is read.
func (s *Server) StoreFile(client int64, inputs []int, path string, offsets []int64, checksums []uint32) error {
	if len(offsets) != len(inputs) || len(checksums) != len(inputs) {
		return FormatErrorf("each of %d inputs needs an offset and a checksum", len(inputs))
	}
	return s.keep(client, inputs, func(i int) (*storedInput, error) {
		return &storedInput{path: path, offset: offsets[i], checksum: checksums[i]}, nil
	})
}

// keep stores all of some inputs, or none.
func (s *Server) keep(client int64, inputs []int, describe func(i int) (*storedInput, error)) (err error) {
	stored := s.listStored(client)
	for i, number := range inputs {
		if err := checkNumber("input", number, len(stored)); err != nil {
			return err
		}
		if stored[number], err = describe(i); err != nil {
			return err
		}
	}
	s.abandon()
	s.stored[client] = stored
	return nil
}

// DropStored forgets some stored inputs of a client, so that its evaluations take them again.
func (s *Server) DropStored(client int64, inputs []int) error {
	return s.keep(client, inputs, func(int) (*storedInput, error) { return nil, nil })
}

// listStored returns a new slice with each input that a client has stored, and nil for the others.
func (s *Server) listStored(client int64) []*storedInput {
	stored := make([]*storedInput, len(s.spec.Inputs))
	copy(stored, s.stored[client])
	return stored
}

func (s *Server) measureInput(number int) int {
	return s.measureCiphertext(s.spec.Inputs[number].shape())
}

// load unpacks a stored input. It starts no loop, and so may be called under a lock.
func (e evaluator) load(input *storedInput, s shape) (*Ciphertext, error) {
	if input.data != nil {
		return e.unpack(input.data, s)
	}
	// No file stays open, so any number of clients may have one, and deleting one frees its room at once.
	file, err := os.Open(input.path)
	if err != nil {
		return nil, &StoredError{"cannot be opened"}
	}
	defer file.Close()
	c, offset, checksum := e.newCiphertext(s), input.offset, uint32(0)
	primes := e.listPrimes(s.level, false)
	for _, part := range c.parts[:s.degree+1] {
		for i := range primes {
			// One residue at a time stays in the cache, from the read to the unpacking.
			data := e.ownScratch().takeBytes(e.measurePoly(primes[i : i+1]))
			if _, err := file.ReadAt(data, offset); err != nil {
				return nil, &StoredError{"is cut short, or cannot be read"}
			}
			offset, checksum = offset+int64(len(data)), crc32.Update(checksum, crc32.IEEETable, data)
			e.readPoly(data, part, primes[i:i+1])
		}
	}
	if checksum != input.checksum {
		return nil, &StoredError{"is damaged"}
	}
	return c, nil
}

// lazyInput is a stored input in one evaluation, which unpacks it when a step needs it.
type lazyInput struct {
	*storedInput
	shape
	bytes int // once it is unpacked

	lock      sync.Mutex
	users     int // the steps that are reading it
	isWaiting bool
}

func (v *evaluation) isLazy(value int) bool { return value < len(v.lazy) && v.lazy[value] != nil }

// acquire makes the stored inputs among some values live, until they are released.
func (v *evaluation) acquire(e evaluator, values []int) {
	if !slices.ContainsFunc(values, v.isLazy) {
		return
	}
	lazy := slices.DeleteFunc(slices.Clone(values), func(value int) bool { return !v.isLazy(value) })
	e.forEach(len(lazy), v.lazy[lazy[0]].bytes/(8*e.n), func(e evaluator, i int) {
		input := v.lazy[lazy[i]]
		input.lock.Lock()
		defer input.lock.Unlock()
		if v.values[lazy[i]] == nil {
			v.values[lazy[i]] = succeed(e.load(input.storedInput, input.shape))
		} else if input.isWaiting {
			v.waitingBytes.Add(-int64(input.bytes))
		}
		input.users, input.isWaiting = input.users+1, false
	})
}

// releaseLazy ends a step's use of a stored input. That stays unpacked only for a later reader, and if there is room.
func (v *evaluation) releaseLazy(e evaluator, value int, results []*Ciphertext) {
	input := v.lazy[value]
	input.lock.Lock()
	defer input.lock.Unlock()
	unread := v.unread[value].Add(-1)
	if input.users--; input.users > 0 {
		return
	}
	if input.isWaiting = unread > 0 && v.waitingBytes.Load() < mostWaitingBytes; input.isWaiting {
		v.waitingBytes.Add(int64(input.bytes))
	} else {
		v.drop(e, value, results)
	}
}

// countFitting returns how many of the first values a dot takes at once.
func (v *evaluation) countFitting(values []int) int {
	room := dotPieceBytes
	for i, value := range values {
		if v.isLazy(value) {
			if room <= 0 {
				return i
			}
			room -= v.lazy[value].bytes
		}
	}
	return len(values)
}

// runDotsInPieces does a step of dots, which may read a whole stored table, with only a piece of that unpacked.
func (v *evaluation) runDotsInPieces(e evaluator, s *step) {
	for _, value := range s.Results {
		v.values[value] = new(Ciphertext)
	}
	for rest := s.reads; len(rest) > 0; {
		piece := rest[:v.countFitting(rest)]
		v.acquire(e, piece)
		for i, dot := range s.dots {
			var rows []int
			var inputs []*Ciphertext
			for k, value := range dot.Operands {
				if piece[0] <= value && value <= piece[len(piece)-1] {
					rows, inputs = append(rows, dot.Rows[k]), append(inputs, v.values[value])
				}
			}
			e.addDot(v.values[s.Results[i]], dot.table, rows, inputs)
		}
		v.release(e, piece, nil)
		rest = rest[len(piece):]
	}
}
