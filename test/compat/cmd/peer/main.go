// Command peer is one host that a test drives over standard input and output.
package main

import (
	"io"
	"log"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"

	"example.com/patchbay-tests/compat/peer"
)

func main() {
	if err := rpc.Register(new(peer.Peer)); err != nil {
		log.Fatal(err)
	}
	jsonrpc.ServeConn(struct {
		io.Reader
		io.WriteCloser
	}{os.Stdin, os.Stdout})
}
