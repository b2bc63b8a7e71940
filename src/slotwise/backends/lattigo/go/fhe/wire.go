package fhe

import (
	"encoding/binary"
	"io"
)

// readTable reads the number of rows, their length, and then their words. Every word is 64 bits, little-endian.
func readTable(in io.Reader) ([]Row, error) {
	var shape [2]uint64
	if err := binary.Read(in, binary.LittleEndian, shape[:]); err != nil {
		return nil, err
	}
	rows := make([]Row, shape[0])
	for i := range rows {
		rows[i] = make(Row, shape[1])
		if err := binary.Read(in, binary.LittleEndian, []uint64(rows[i])); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

// writeTable writes rows of one length, as readTable reads them.
func writeTable(out io.Writer, rows ...Row) error {
	for _, words := range append([]Row{{uint64(len(rows)), uint64(len(rows[0]))}}, rows...) {
		if err := binary.Write(out, binary.LittleEndian, []uint64(words)); err != nil {
			return err
		}
	}
	return nil
}
