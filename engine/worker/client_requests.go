package worker

import (
	"time"

	"slotwise/engine/fhe"
)

var clientHandlers = map[string]handler{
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
}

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
