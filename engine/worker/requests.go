package worker

import (
	"time"

	"slotwise/engine/fhe"
)

// request holds the fields that any header may have, and the parts after it.
type request struct {
	Name       string          `json:"request"`
	Spec       *fhe.Spec       `json:"spec"`
	Executable *fhe.Executable `json:"executable"`
	Threads    int             `json:"threads"`
	Client     int64           `json:"client"`
	Number     int             `json:"number"`
	Table      int             `json:"table"`
	Value      int             `json:"value"`
	Inputs     []int           `json:"inputs"`
	Types      []fhe.Type      `json:"types"`
	Laps       bool            `json:"laps"`
	Offsets    []int64         `json:"offsets"`
	Checksums  []uint32        `json:"checksums"`

	parts [][]byte
}

// handler answers one kind of request, once the worker has what it needs and the request has so many parts.
type handler struct {
	needs  prerequisite
	parts  int
	answer func(w *worker, r *request) error
}

type prerequisite int

const (
	needsNothing prerequisite = iota
	needsClient
	needsServer
)

const anyParts = -1

// sizesHeader answers open_client and load.
type sizesHeader struct {
	BootstrappingKeySizes []int `json:"bootstrapping_key_sizes"`
}

// timesHeader gives the time of the work alone, without packing, unpacking or the pipe.
type timesHeader struct {
	Milliseconds float64   `json:"ms"`
	Laps         []float64 `json:"laps,omitzero"`
}

func toMilliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
