package worker

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"slotwise/engine/fhe"
)

// The executable computes rotate(w * x, 1) + b in BGV, where w is fixed and b is late.
const (
	typeJSON = `{"level": 0, "scale": 1.0, "degree": 1, "extended": false}`
	specJSON = `{
		"parameters": {"scheme": "bgv", "ring_degree": 2048, "slots": 1024, "primes": [1152921504606830593],
			"special_primes": [], "plain_modulus": 12289, "public_key": false, "rounds": false, "bootstrapping": null},
		"keys": [{"shift": 1, "digit_bits": 15, "level": 0, "galois_element": 5, "unused_rows": 0}],
		"inputs": [` + typeJSON + `], "outputs": [` + typeJSON + `]}`
	executableJSON = `{"name": "f", "spec": ` + specJSON + `, "unknown": 1,
		"values": [` + typeJSON + `, ` + typeJSON + `, ` + typeJSON + `, ` + typeJSON + `],
		"outputs": [3],
		"tables": [{"type": {"scale": 1}, "factor": true, "rows": 1, "cached_rows": 1}, {"type": {"scale": 1}, "late": true, "rows": 1}],
		"instructions": [
			{"opcode": "dot", "results": [1], "operands": [0], "table": 0, "rows": [0]},
			{"opcode": "rotate", "results": [2], "operands": [1], "shifts": [1], "keys": [0], "digit_bits": 15},
			{"opcode": "add_plain", "results": [3], "operands": [2], "table": 1, "place": 2}]}`
)

var weights, bias = packRow(1, 2, 3, 4), packRow(100)

func packRow(words ...uint64) []byte { return appendTable(nil, []fhe.Row{words}) }

func packMessage(parts ...[]byte) []byte {
	data := binary.LittleEndian.AppendUint64(nil, uint64(len(parts)))
	for _, part := range parts {
		data = append(binary.LittleEndian.AppendUint64(data, uint64(len(part))), part...)
	}
	return data
}

type answer struct {
	Error *struct {
		Kind, Cause string
		WayOut      string `json:"way_out"`
	}
	Ms, Bits float64
	Laps     []float64
	header   string
	parts    [][]byte
}

// connection is the other end of a worker that serves in a goroutine.
type connection struct {
	*testing.T
	requests io.Writer
	replies  *frameReader
}

func connect(t *testing.T, w *worker) connection {
	in, requests := io.Pipe()
	replies, out := io.Pipe()
	ended, threads := make(chan error), runtime.GOMAXPROCS(0)
	go func() { ended <- w.serve(in, out) }()
	t.Cleanup(func() {
		requests.Close()
		if err := <-ended; err != nil {
			t.Error(err)
		}
		runtime.GOMAXPROCS(threads)
	})
	return connection{t, requests, newFrameReader(replies)}
}

func (c connection) exchange(parts ...[]byte) (a answer) {
	c.Helper()
	if _, err := c.requests.Write(packMessage(parts...)); err != nil {
		c.Fatal(err)
	}
	defer c.replies.release()
	parts, err := c.replies.read()
	if err == nil {
		err = json.Unmarshal(parts[0], &a)
	}
	if err != nil {
		c.Fatal(err)
	}
	for _, part := range parts[1:] {
		a.parts = append(a.parts, slices.Clone(part))
	}
	a.header = string(parts[0])
	return a
}

// try sends a request, which is its name and then any fields of its header.
func (c connection) try(request string, parts ...[]byte) answer {
	c.Helper()
	name, fields, hasFields := strings.Cut(request, " ")
	if hasFields {
		fields = ", " + fields
	}
	return c.exchange(append([][]byte{fmt.Appendf(nil, `{"request": %q%s}`, name, fields)}, parts...)...)
}

func (c connection) ask(request string, parts ...[]byte) answer {
	c.Helper()
	a := c.try(request, parts...)
	if a.Error != nil {
		c.Fatalf("%.20s: %s", request, a.Error.Cause)
	}
	return a
}

func (c connection) expectError(a answer, kind, text string) {
	c.Helper()
	if a.Error == nil || a.Error.Kind != kind || !strings.Contains(a.Error.Cause, text) || a.Error.WayOut == "" || a.parts != nil {
		c.Errorf("the reply is %s and %d parts, not a %s with %q", a.header, len(a.parts), kind, text)
	}
}

func (c connection) openClient() {
	c.ask(`open_client "spec": ` + specJSON)
	c.ask("generate_secret")
}

func (c connection) load() {
	c.ask(`load "threads": 1, "executable": ` + executableJSON)
	c.ask(`set_table "table": 0`, weights)
}

func (c connection) addKey(client connection) {
	c.ask(`add_key "client": 7, "number": 0`, client.ask(`evaluation_key "number": 0`).parts...)
}

func (c connection) encrypt() []byte {
	return c.ask(`encrypt "inputs": [0]`, packRow(5, 6, 7, 8)).parts[0]
}

func (c connection) expectSlots(ciphertexts [][]byte, wanted ...uint64) {
	c.Helper()
	got := c.ask(`decrypt "types": [`+typeJSON+`]`, ciphertexts...).parts[0]
	if !bytes.Equal(got, packRow(slices.Repeat(wanted, 1024/len(wanted))...)) {
		c.Errorf("the slots are not %v", wanted)
	}
}

func TestAClientAndAServerMakeARoundTrip(t *testing.T) {
	owner, sender, reader, server := connect(t, new(worker)), connect(t, new(worker)), connect(t, new(worker)), connect(t, new(worker))
	owner.openClient()
	if a := sender.ask(`open_client "spec": ` + specJSON); a.header != `{"bootstrapping_key_sizes":[]}` {
		t.Errorf("the header is %s", a.header)
	}
	sender.ask("set_public_key", owner.ask("public_key").parts...)
	reader.ask(`open_client "spec": ` + specJSON)
	reader.ask("set_secret_key", owner.ask("secret_key").parts...)
	server.load()
	server.addKey(owner)
	result := server.ask(`evaluate "client": 7`, sender.encrypt(), bias)
	reader.expectSlots(result.parts, 112, 121, 132, 105)
	if result.Ms < 0 || strings.Contains(result.header, "laps") {
		t.Errorf("the header is %s", result.header)
	}
	if bits := reader.ask(`noise_budget "types": [`+typeJSON+`]`, result.parts...).Bits; bits < 5 || bits > 40 {
		t.Errorf("the noise budget is %v bits", bits)
	}
	if a := server.ask(`drop_keys "client": 7`); a.header != "{}" {
		t.Errorf("the header is %s", a.header)
	}
	server.expectError(server.try(`evaluate "client": 7`, sender.encrypt(), bias), "BackendError", "keys")
}

func TestOneWorkerTimesAndStepsThroughItsOwnInput(t *testing.T) {
	c := connect(t, new(worker))
	c.openClient()
	c.load()
	c.addKey(c)
	if a := c.ask(`evaluate "client": 7, "laps": true`, c.encrypt(), bias); len(a.Laps) != 3 {
		t.Errorf("the header is %s", a.header)
	}
	c.ask(`begin "client": 7`, c.encrypt(), bias)
	c.expectSlots(c.ask(`read "value": 0`).parts, 5, 6, 7, 8)
	for step, wanted := range [][]uint64{{5, 12, 21, 32}, {12, 21, 32, 5}, {112, 121, 132, 105}} {
		c.ask("step")
		c.expectSlots(c.ask(fmt.Sprintf(`read "value": %d`, step+1)).parts, wanted...)
	}
}

func TestABadRequestGetsAnErrorAndTheWorkerGoesOn(t *testing.T) {
	c := connect(t, new(worker))
	c.expectError(c.exchange(), "FormatError", "no header")
	c.expectError(c.exchange([]byte("{")), "FormatError", "cannot be read")
	c.expectError(c.try("sort"), "FormatError", `no request "sort"`)
	c.expectError(c.try("load"), "FormatError", "no executable")
	c.expectError(c.try("secret_key"), "BackendError", "must follow open_client")
	c.expectError(c.try("step"), "BackendError", "must follow load")
	c.expectError(c.try(`open_client "spec": `+strings.Replace(specJSON, "12289", "12291", 1)), "FormatError", "Lattigo rejects")
	c.ask(`open_client "spec": ` + specJSON)
	c.expectError(c.try("secret_key"), "BackendError", "no secret key")
	c.expectError(c.try(`encrypt "inputs": [0]`, bias), "BackendError", "no key")
	c.ask("generate_secret")
	input := c.encrypt()
	c.ask(`load "executable": ` + executableJSON)
	c.expectError(c.try("step"), "BackendError", "no evaluation")
	c.addKey(c)
	c.expectError(c.try(`evaluate "client": 7`, input, bias), "BackendError", "table 0")
	c.ask(`set_table "table": 0`, weights)
	for text, a := range map[string]answer{
		"takes 1 parts":         c.try("set_secret_key"),
		"the secret key has":    c.try("set_secret_key", input),
		"the public key has":    c.try("set_public_key", input[1:]),
		"no key 1":              c.try(`evaluation_key "number": 1`),
		"no input 1":            c.try(`encrypt "inputs": [1]`, bias),
		"does not hold":         c.try(`encrypt "inputs": [0]`, weights[:len(weights)-1]),
		"a row of 3 values":     c.try(`encrypt "inputs": [0]`, packRow(1, 2, 3)),
		"0 ciphertexts, not 1":  c.try(`decrypt "types": [` + typeJSON + `]`),
		"an evaluation key has": c.try(`add_key "client": 7`, input),
		"is late":               c.try(`set_table "table": 1`, bias),
		"2 rows, not 1":         c.try(`set_table "table": 0`, appendTable(nil, []fhe.Row{{1}, {2}})),
		"a ciphertext has":      c.try(`evaluate "client": 7`, input[8:], bias),
		"1 late tables":         c.try(`evaluate "client": 7`, input),
	} {
		c.expectError(a, "FormatError", text)
	}
	c.expectSlots(c.ask(`evaluate "client": 7`, input, bias).parts, 112, 121, 132, 105)
}

func TestAPanicBecomesAnErrorWithoutAStack(t *testing.T) {
	c := connect(t, new(worker))
	c.openClient()
	// Nothing is left to rescale at level 0.
	c.ask(`load "executable": ` + strings.Replace(executableJSON, "add_plain", "rescale", 1))
	c.ask(`set_table "table": 0`, weights)
	c.addKey(c)
	a := c.try(`evaluate "client": 7`, c.encrypt(), bias)
	c.expectError(a, "BackendError", "the engine failed")
	if strings.Contains(a.header, ".go") || strings.Contains(a.header, "goroutine") {
		t.Errorf("the header is %s", a.header)
	}
	c.expectError(c.try("step"), "BackendError", "no evaluation")
}

func TestAnEmbeddedExecutableReadsItsWeightsFromAFile(t *testing.T) {
	var executable fhe.Executable
	if err := json.Unmarshal([]byte(executableJSON), &executable); err != nil {
		t.Fatal(err)
	}
	w, path := new(worker), filepath.Join(t.TempDir(), "weights.bin")
	preload := func(data []byte) error {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		return w.preload(&executable, path, runtime.GOMAXPROCS(0))
	}
	if preload(nil) == nil || preload(weights[:len(weights)-1]) == nil || preload(slices.Concat(weights, bias)) == nil {
		t.Error("a file of the wrong size is taken")
	}
	if err := preload(weights); err != nil {
		t.Fatal(err)
	}
	c := connect(t, w)
	c.openClient()
	c.addKey(c)
	c.expectSlots(c.ask(`evaluate "client": 7`, c.encrypt(), bias).parts, 112, 121, 132, 105)
}

type writeCounter int

func (w *writeCounter) Write(data []byte) (int, error) {
	*w++
	return len(data), nil
}

func TestEachReplyIsOneWrite(t *testing.T) {
	var requests []byte
	for _, header := range []string{`"open_client", "spec": ` + specJSON, `"generate_secret"`, `"evaluation_key"`} {
		requests = append(requests, packMessage([]byte(`{"request": `+header+`}`))...)
	}
	var writes writeCounter
	if err := new(worker).serve(bytes.NewReader(requests), &writes); err != nil || writes != 3 {
		t.Errorf("three replies took %d writes: %v", writes, err)
	}
}

type readCounter struct {
	io.Reader
	reads int
}

func (r *readCounter) Read(data []byte) (int, error) {
	r.reads++
	return r.Reader.Read(data)
}

func TestAMaskTakesFewReadsOfTheSystemsGenerator(t *testing.T) {
	c := connect(t, new(worker))
	c.openClient()
	c.ask("set_public_key", c.ask("public_key").parts...)
	system := &readCounter{Reader: rand.Reader}
	rand.Reader = system
	defer func() { rand.Reader = system.Reader }()
	if bytes.Equal(c.encrypt(), c.encrypt()) {
		t.Error("two encryptions are the same")
	}
	if system.reads == 0 || system.reads > 100 || rand.Reader != system {
		t.Errorf("two encryptions took %d reads, or left their buffer in place", system.reads)
	}
}

func TestABrokenFrameEndsTheWorkerWithAnError(t *testing.T) {
	message := packMessage([]byte("{}"))
	for _, data := range [][]byte{message[:3], message[:8], message[:16], message[:17], []byte("not a message at all")} {
		if new(worker).serve(bytes.NewReader(data), io.Discard) == nil {
			t.Errorf("%q is taken for a clean end", data)
		}
	}
}

func TestGarbageIsCollectedOnlyWhenThereIsMuch(t *testing.T) {
	kept, garbage := make([]byte, 8*maxGarbageBytes), newCollector()
	runtime.GC()
	countCollections := func(size int) uint32 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		sink = make([]byte, size)
		garbage.collectIfDue()
		runtime.ReadMemStats(&after)
		return after.NumGC - before.NumGC
	}
	if few, many := countCollections(1<<20), countCollections(maxGarbageBytes); few != 0 || many != 1 {
		t.Errorf("a little garbage caused %d collections, and much caused %d", few, many)
	}
	runtime.KeepAlive(kept)
}

var sink []byte // keeps an allocation from being optimized away
