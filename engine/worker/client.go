package worker

import "bytes"

// Client answers a client's requests from memory, for a host that has no pipes.
type Client struct{ worker }

// Answer returns the reply to one message. It lasts until the next call.
func (c *Client) Answer(message []byte) []byte {
	// In WebAssembly each read of the system's generator is a call into the host.
	defer bufferRandomness()()
	parts, err := newFrameReader(bytes.NewReader(message)).read()
	if err == nil {
		err = c.respond(clientHandlers, parts)
	}
	exitOnError(err)
	return c.reply.data
}
