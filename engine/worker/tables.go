package worker

import (
	"encoding/binary"
	"io"
	"math/bits"
	"slices"

	"slotwise/engine/fhe"
)

// A table is the number of its rows, their length, and then their words.
const tableHeaderSize = 2 * wordSize

// parseTable copies the rows out of a part.
func parseTable(part []byte) ([]fhe.Row, error) {
	if size, isTable := measureTable(part); !isTable || size != uint64(len(part)) {
		return nil, fhe.FormatErrorf("a table of %d bytes does not hold the rows that it says", len(part))
	}
	rows := make([]fhe.Row, binary.LittleEndian.Uint64(part))
	part = part[tableHeaderSize:]
	words := make([]uint64, len(part)/wordSize)
	for i := range words {
		words[i] = binary.LittleEndian.Uint64(part[i*wordSize:])
	}
	for i := range rows {
		length := len(words) / len(rows)
		rows[i] = words[i*length : (i+1)*length]
	}
	return rows, nil
}

// measureTable returns the bytes of the table that starts the data, and whether a table can start so.
func measureTable(data []byte) (uint64, bool) {
	if len(data) < tableHeaderSize {
		return 0, false
	}
	rows, length := binary.LittleEndian.Uint64(data), binary.LittleEndian.Uint64(data[wordSize:])
	overflow, words := bits.Mul64(rows, length)
	return tableHeaderSize + words*wordSize, overflow == 0 && words < 1<<56 && words >= rows
}

// readTable reads the next table of a file.
func readTable(file *io.LimitedReader) ([]fhe.Row, error) {
	part := make([]byte, tableHeaderSize)
	_, err := io.ReadFull(file, part)
	size, isTable := measureTable(part)
	if err != nil || !isTable || size-tableHeaderSize > uint64(file.N) {
		return nil, fhe.FormatErrorf("the file ends before its last table")
	}
	part = slices.Grow(part, int(size))[:size]
	if _, err := io.ReadFull(file, part[tableHeaderSize:]); err != nil {
		return nil, err
	}
	return parseTable(part)
}

// appendTable packs rows of one length.
func appendTable(data []byte, rows []fhe.Row) []byte {
	length := 0
	if len(rows) > 0 {
		length = len(rows[0])
	}
	data = slices.Grow(data, tableHeaderSize+len(rows)*length*wordSize)
	data = binary.LittleEndian.AppendUint64(data, uint64(len(rows)))
	data = binary.LittleEndian.AppendUint64(data, uint64(length))
	for _, row := range rows {
		for _, word := range row {
			data = binary.LittleEndian.AppendUint64(data, word)
		}
	}
	return data
}
