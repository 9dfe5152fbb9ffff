package main

import (
	"context"
	"crypto/rand"
	"errors"
	"io"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

const (
	responders   = 10
	plainSubject = "plain"
	rawSubject   = "raw"
)

type question struct {
	N int `json:"n"`
}

type answer struct {
	N    int  `json:"n"`
	From uint `json:"from"`
}

var (
	ask      = core.Define[question, answer]("topic:fleet,cmd:ask")
	download = requestmany.DefineBytes[question]("topic:files,cmd:download")
)

// Every contender uses the same codec. A failure shows as a wrong answer.
func encode(v any) []byte {
	data, _ := codec.Marshal(v)
	return data
}

func decodeAnswer(msg *nats.Msg) (a answer) {
	_ = codec.Unmarshal(msg.Data, &a)
	return a
}

func start(url, name string) (*core.Host, *requestmany.Many, error) {
	conn, err := nats.Connect(url)
	if err != nil {
		return nil, nil, err
	}
	host, err := core.New(core.Config{Name: name, Conn: conn})
	if err != nil {
		return nil, nil, err
	}
	many, err := requestmany.New(host, requestmany.Config{})
	if err != nil {
		return nil, nil, err
	}
	return host, many, host.Start(context.Background())
}

// respond starts the responders. Each has one connection, and answers on it both as a host and plainly.
func respond(args []string) (string, error) {
	for id := range uint(responders) {
		host, many, err := start(args[0], "responder")
		if err != nil {
			return "", err
		}
		_, addErr := ask.Add(host, func(_ context.Context, q question) (answer, error) { return answer{q.N + 1, id}, nil })
		_, subErr := host.Conn().Subscribe(plainSubject, func(msg *nats.Msg) {
			var q question
			_ = codec.Unmarshal(msg.Data, &q)
			_ = msg.Respond(encode(answer{q.N + 1, id}))
		})
		if id == 0 {
			err = serveBulk(host.Conn(), many)
		}
		if err := errors.Join(err, addErr, subErr, host.Conn().Flush()); err != nil {
			return "", err
		}
	}
	return "ready", nil
}

func serveBulk(conn *nats.Conn, many *requestmany.Many) error {
	block := make([]byte, chunkSize)
	_, _ = rand.Read(block) // never fails
	_, addErr := download.Add(many, func(_ context.Context, _ question, w io.Writer) (err error) {
		for sent := 0; sent < transfer && err == nil; sent += chunkSize {
			_, err = w.Write(block)
		}
		return err
	})
	_, subErr := conn.Subscribe(rawSubject, func(msg *nats.Msg) {
		for range transfer / chunkSize {
			_ = msg.Respond(block) // the caller counts the bytes
		}
		_ = msg.Respond(nil)
	})
	return errors.Join(addErr, subErr)
}
