package fhe

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
)

// A request is one byte and a list of parts, and an answer is a list of parts. A list is its length, and then each part
// as its length and its bytes. Numbers travel as tables. Every word is 64 bits, little-endian.

// handlers answer each kind of request.
type handlers map[byte]func(parts [][]byte, r reply)

// serve answers requests on standard input until that is closed.
func serve(h handlers) {
	go endWith(os.Getppid())
	in, out := bufio.NewReader(os.Stdin), bufio.NewWriter(os.Stdout)
	for {
		request, err := in.ReadByte()
		if errors.Is(err, io.EOF) {
			return
		}
		exitOn(err)
		parts := make([][]byte, readWord(in))
		for i := range parts {
			parts[i] = make([]byte, readWord(in))
			_, err := io.ReadFull(in, parts[i])
			exitOn(err)
		}
		h[request](parts, reply{out})
		exitOn(out.Flush())
	}
}

// endWith stops the worker soon after its parent. An evaluation could otherwise hold gigabytes for minutes more.
func endWith(parent int) {
	for os.Getppid() == parent {
		time.Sleep(time.Second)
	}
	os.Exit(1)
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func readWord(in io.Reader) (word uint64) {
	exitOn(binary.Read(in, binary.LittleEndian, &word))
	return word
}

// reply leaves errors to the writer, which keeps the first.
type reply struct{ out *bufio.Writer }

func (r reply) word(word int) { r.out.Write(binary.LittleEndian.AppendUint64(nil, uint64(word))) }

func (r reply) part(part []byte) {
	r.word(len(part))
	r.out.Write(part)
}

func (r reply) with(parts ...[]byte) {
	r.word(len(parts))
	for _, part := range parts {
		r.part(part)
	}
}

// readTable reads the number of rows, their length, and then their words.
func readTable(in io.Reader) []Row {
	rows, length := make([]Row, readWord(in)), readWord(in)
	for i := range rows {
		rows[i] = make(Row, length)
		exitOn(binary.Read(in, binary.LittleEndian, []uint64(rows[i])))
	}
	return rows
}

func rowsIn(part []byte) []Row { return readTable(bytes.NewReader(part)) }

// table writes rows of one length, as readTable reads them.
func table(rows ...Row) (part []byte) {
	for _, words := range append([]Row{{uint64(len(rows)), uint64(len(rows[0]))}}, rows...) {
		for _, word := range words {
			part = binary.LittleEndian.AppendUint64(part, word)
		}
	}
	return part
}
