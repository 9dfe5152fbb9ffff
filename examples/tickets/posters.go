package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/auth"
	"github.com/patchbay-go/patchbay/plugins/gateway"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/upload"
)

// Stored says how much of a poster has arrived.
type Stored struct {
	Bytes int64 `json:"bytes"`
}

var (
	errNoPoster = core.NewError(404, "NoPoster", "the show has no poster")

	putPoster = upload.Define[Show, Stored]("topic:posters,cmd:put", auth.Scopes("admin"), core.Doc("Stores a show's poster, a PDF."))
	getPoster = requestmany.DefineBytes[Show]("topic:posters,cmd:get", core.Doc("Downloads a show's poster."))
)

func (o *office) addPosters() error {
	many, _ := requestmany.From(o.host)
	_, putErr := putPoster.Add(o.host, o.putPoster)
	_, getErr := getPoster.Add(many, o.getPoster)
	return errors.Join(putErr, getErr)
}

// posterFile is named by a hash, since a caller's text must not become a path.
func (o *office) posterFile(s Show) string {
	return filepath.Join(string(o.Posters), fmt.Sprintf("%x.pdf", sha256.Sum256(fmt.Appendf(nil, "%q %q", s.Tenant, s.Show))))
}

func (o *office) putPoster(_ context.Context, in Show, poster upload.File) (Stored, error) {
	if err := os.MkdirAll(string(o.Posters), 0o700); err != nil {
		return Stored{}, err
	}
	file, err := os.CreateTemp(string(o.Posters), "arriving")
	if err != nil {
		return Stored{}, err
	}
	defer os.Remove(file.Name())
	n, err := io.Copy(file, poster)
	if err := errors.Join(err, file.Close()); err != nil {
		return Stored{}, err
	}
	return Stored{n}, os.Rename(file.Name(), o.posterFile(in))
}

func (o *office) getPoster(ctx context.Context, in Show, w io.Writer) error {
	file, err := os.Open(o.posterFile(in))
	if errors.Is(err, fs.ErrNotExist) {
		return errNoPoster
	} else if err != nil {
		return err
	}
	defer file.Close()
	gateway.SetHeader(ctx, "Content-Type", "application/pdf")
	_, err = io.Copy(w, file)
	return err
}
