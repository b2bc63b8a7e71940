package worker

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"math"
)

const (
	wordSize = 8
	// A buffer for messages is kept for the next one up to this size. A larger message takes long enough to hide an
	// allocation.
	maxKeptBytes = 16 << 20
)

// frameReader reads messages: a count, and then each part as its length and its bytes.
type frameReader struct {
	in    *bufio.Reader
	word  [wordSize]byte
	parts [][]byte
	room  []byte
	used  int // the bytes of the last message
}

func newFrameReader(in io.Reader) *frameReader {
	return &frameReader{in: bufio.NewReaderSize(in, 64<<10)}
}

// read returns the parts of a message, which last until release. It returns io.EOF only between messages.
func (f *frameReader) read() ([][]byte, error) {
	count, err := f.readLength()
	if err != nil {
		return nil, err
	}
	for range count {
		if err := f.readPart(); errors.Is(err, io.EOF) {
			return nil, io.ErrUnexpectedEOF
		} else if err != nil {
			return nil, err
		}
	}
	return f.parts, nil
}

func (f *frameReader) readPart() error {
	length, err := f.readLength()
	if err != nil {
		return err
	}
	var part []byte
	if end := f.used + length; end <= len(f.room) {
		part = f.room[f.used:end:end]
	} else {
		part = make([]byte, length)
	}
	f.parts, f.used = append(f.parts, part), f.used+length
	_, err = io.ReadFull(f.in, part)
	return err
}

func (f *frameReader) readLength() (int, error) {
	if _, err := io.ReadFull(f.in, f.word[:]); err != nil {
		return 0, err
	}
	// No part comes near 2^36 bytes, and eight characters of text are far more.
	if length := binary.LittleEndian.Uint64(f.word[:]); length < min(1<<36, math.MaxInt) {
		return int(length), nil
	}
	return 0, errors.New("the input is not a message of slotwise")
}

// release lets go of the last message, and makes room for another of its size.
func (f *frameReader) release() {
	if f.used > len(f.room) && f.used <= maxKeptBytes {
		f.room = make([]byte, f.used+f.used/8)
	}
	clear(f.parts)
	f.parts, f.used = f.parts[:0], 0
}

// reply builds a message in one buffer, so that one write sends it.
type reply struct {
	data  []byte
	count uint64
}

// start begins a message with its header, and forgets whatever was added before.
func (r *reply) start(header any) error {
	r.data, r.count = binary.LittleEndian.AppendUint64(r.data[:0], 0), 0
	return r.add(func(data []byte) ([]byte, error) {
		text, err := json.Marshal(header)
		return append(data, text...), err
	})
}

// add adds the part that a function appends.
func (r *reply) add(appendPart func(data []byte) ([]byte, error)) error {
	start := len(r.data) + wordSize
	data, err := appendPart(binary.LittleEndian.AppendUint64(r.data, 0))
	if err != nil {
		return err
	}
	r.data, r.count = data, r.count+1
	binary.LittleEndian.PutUint64(data, r.count)
	binary.LittleEndian.PutUint64(data[start-wordSize:], uint64(len(data)-start))
	return nil
}

func (r *reply) send(out io.Writer) error {
	_, err := out.Write(r.data)
	if cap(r.data) > maxKeptBytes {
		r.data = nil
	}
	return err
}
