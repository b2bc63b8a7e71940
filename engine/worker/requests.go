package worker

import (
	"runtime"
	"runtime/debug"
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

var handlers = map[string]handler{
	"open_client":     {needsNothing, 0, (*worker).openClient},
	"generate_secret": {needsClient, 0, (*worker).generateSecret},
	"secret_key":      {needsClient, 0, (*worker).sendSecretKey},
	"set_secret_key":  {needsClient, 1, (*worker).setSecretKey},
	"public_key":      {needsClient, 0, (*worker).sendPublicKey},
	"set_public_key":  {needsClient, 1, (*worker).setPublicKey},
	"evaluation_key":  {needsClient, 0, (*worker).sendEvaluationKey},
	"encrypt":         {needsClient, 1, (*worker).encrypt},
	"decrypt":         {needsClient, anyParts, (*worker).decrypt},
	"noise_budget":    {needsClient, anyParts, (*worker).measureNoiseBudget},

	"load":        {needsNothing, 0, (*worker).load},
	"set_table":   {needsServer, 1, (*worker).setTable},
	"add_key":     {needsServer, 1, (*worker).addKey},
	"drop_keys":   {needsServer, 0, (*worker).dropKeys},
	"store":       {needsServer, anyParts, (*worker).store},
	"store_file":  {needsServer, 1, (*worker).storeFile},
	"drop_stored": {needsServer, 0, (*worker).dropStored},
	"evaluate":    {needsServer, anyParts, (*worker).evaluate},
	"begin":       {needsServer, anyParts, (*worker).begin},
	"step":        {needsServer, 0, (*worker).step},
	"read":        {needsServer, 0, (*worker).read},
}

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

func (w *worker) openClient(r *request) (err error) {
	if r.Spec == nil {
		return fhe.FormatErrorf("open_client has no spec")
	}
	if w.client, err = fhe.NewClient(r.Spec); err != nil {
		return err
	}
	return w.reply.start(sizesHeader{w.client.BootstrappingKeySizes()})
}

func (w *worker) generateSecret(*request) error {
	w.client.GenerateSecret()
	return nil
}

func (w *worker) sendSecretKey(*request) error { return w.reply.add(w.client.AppendSecretKey) }

func (w *worker) setSecretKey(r *request) error { return w.client.SetSecretKey(r.parts[0]) }

func (w *worker) sendPublicKey(*request) error { return w.reply.add(w.client.AppendPublicKey) }

func (w *worker) setPublicKey(r *request) error { return w.client.SetPublicKey(r.parts[0]) }

func (w *worker) sendEvaluationKey(r *request) error {
	return w.reply.add(func(data []byte) ([]byte, error) { return w.client.AppendEvaluationKey(data, r.Number) })
}

func (w *worker) encrypt(r *request) error {
	rows, err := parseTable(r.parts[0])
	if err != nil {
		return err
	}
	if w.client.DrawsMasks() {
		defer bufferRandomness()()
	}
	start := time.Now()
	ciphertexts, err := w.client.Encrypt(r.Inputs, rows)
	if err != nil {
		return err
	}
	err = w.reply.start(timesHeader{Milliseconds: toMilliseconds(time.Since(start))})
	for i := 0; i < len(ciphertexts) && err == nil; i++ {
		err = w.reply.add(func(data []byte) ([]byte, error) { return w.client.AppendCiphertext(data, ciphertexts[i]), nil })
	}
	return err
}

func (w *worker) decrypt(r *request) error {
	ciphertexts, err := w.client.Unpack(r.Types, r.parts)
	if err != nil {
		return err
	}
	start := time.Now()
	rows, err := w.client.Decrypt(r.Types, ciphertexts)
	if err != nil {
		return err
	}
	if err := w.reply.start(timesHeader{Milliseconds: toMilliseconds(time.Since(start))}); err != nil {
		return err
	}
	return w.reply.add(func(data []byte) ([]byte, error) { return appendTable(data, rows), nil })
}

func (w *worker) measureNoiseBudget(r *request) error {
	ciphertexts, err := w.client.Unpack(r.Types, r.parts)
	if err != nil {
		return err
	}
	bits, err := w.client.MeasureNoiseBudget(ciphertexts)
	if err != nil {
		return err
	}
	return w.reply.start(map[string]float64{"bits": bits})
}

func (w *worker) load(r *request) error {
	if r.Executable == nil {
		return fhe.FormatErrorf("load has no executable")
	}
	if err := w.startServer(r.Executable, r.Threads); err != nil {
		return err
	}
	return w.reply.start(sizesHeader{w.server.BootstrappingKeySizes()})
}

// startServer replaces the server, and sets Go's runtime up for it.
func (w *worker) startServer(executable *fhe.Executable, threads int) (err error) {
	w.server = nil
	if w.server, err = fhe.NewServer(executable, threads); err != nil {
		return err
	}
	runtime.GOMAXPROCS(max(threads, 1))
	if executable.Spec.Parameters.Bootstrapping != nil {
		// The keys take gigabytes, and by default the garbage of one evaluation may take as much again. It holds few
		// pointers, so collecting is cheap.
		debug.SetGCPercent(5)
	}
	return nil
}

func (w *worker) setTable(r *request) error {
	rows, err := parseTable(r.parts[0])
	if err != nil {
		return err
	}
	return w.server.SetTable(r.Table, rows)
}

func (w *worker) addKey(r *request) error { return w.server.AddKey(r.Client, r.Number, r.parts[0]) }

func (w *worker) dropKeys(r *request) error {
	w.server.DropKeys(r.Client)
	return nil
}

func (w *worker) store(r *request) error { return w.server.Store(r.Client, r.Inputs, r.parts) }

func (w *worker) storeFile(r *request) error {
	return w.server.StoreFile(r.Client, r.Inputs, string(r.parts[0]), r.Offsets, r.Checksums)
}

func (w *worker) dropStored(r *request) error { return w.server.DropStored(r.Client, r.Inputs) }

// setArguments gives the server the parts of a request: each input that is not stored, and then each late table.
func (w *worker) setArguments(r *request) (err error) {
	inputs := min(w.server.CountInputs(r.Client), len(r.parts))
	late := make([][]fhe.Row, len(r.parts)-inputs)
	for i := range late {
		if late[i], err = parseTable(r.parts[inputs+i]); err != nil {
			return err
		}
	}
	return w.server.Begin(r.Client, r.parts[:inputs], late)
}

func (w *worker) evaluate(r *request) error {
	if err := w.setArguments(r); err != nil {
		return err
	}
	var times timesHeader
	var lap func(time.Duration)
	if r.Laps {
		times.Laps = []float64{}
		lap = func(d time.Duration) { times.Laps = append(times.Laps, toMilliseconds(d)) }
	}
	start := time.Now()
	if err := w.server.Run(lap); err != nil {
		return err
	}
	times.Milliseconds = toMilliseconds(time.Since(start))
	if err := w.reply.start(times); err != nil {
		return err
	}
	for _, value := range w.server.Outputs() {
		if err := w.sendValue(value); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) begin(r *request) error {
	if err := w.setArguments(r); err != nil {
		return err
	}
	return w.server.Start()
}

func (w *worker) step(*request) error { return w.server.Step() }

func (w *worker) read(r *request) error { return w.sendValue(r.Value) }

func (w *worker) sendValue(value int) error {
	return w.reply.add(func(data []byte) ([]byte, error) { return w.server.AppendValue(data, value) })
}
