package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/upload"
	"github.com/patchbay-go/patchbay/schema"
)

type sized struct {
	Size int64 `json:"size"`
}

var (
	putFile = upload.Define[struct{}, uint32]("topic:files,cmd:put")
	getFile = requestmany.DefineBytes[sized]("topic:files,cmd:get")
)

// cycle repeats a block whose length shares no factor with a chunk's, so a misplaced chunk changes the checksum.
type cycle struct{ at int }

var block = strings.Repeat("0123456789abcdefghijklmnopqrstuvwxyz.", 1001)

func (c *cycle) Read(p []byte) (int, error) {
	n := copy(p, block[c.at:])
	c.at = (c.at + n) % len(block)
	return n, nil
}

func fileOf(size int64) io.Reader { return io.LimitReader(new(cycle), size) }

func checksum(r io.Reader) (uint32, error) {
	sum := crc32.NewIEEE()
	_, err := io.Copy(sum, r)
	return sum.Sum32(), err
}

func serveFiles(nc *nats.Conn, _ string) (string, error) {
	host, err := core.New(core.Config{Name: "files", Conn: nc})
	if err != nil {
		return "", err
	}
	many, err := requestmany.New(host, requestmany.Config{})
	if err != nil {
		return "", err
	}
	_, putErr := putFile.Add(host, func(_ context.Context, _ struct{}, file upload.File) (uint32, error) { return checksum(file) })
	_, getErr := getFile.Add(many, func(_ context.Context, in sized, w io.Writer) error {
		_, err := io.Copy(w, fileOf(in.Size))
		return err
	})
	return strconv.Itoa(os.Getpid()), errors.Join(putErr, getErr, schema.Publish(host), host.Start(context.Background()))
}

// runFiles gives each transfer new processes, so that the peak of their memory is its own.
func runFiles(size int64) error {
	server, err := child.Start("server")
	if err != nil {
		return err
	}
	defer server.Stop()
	want, _ := checksum(fileOf(size))
	fmt.Printf("A file of %d MB. Memory is the peak resident size of the whole process (target: under 32 MB).\n", size/1e6)
	for _, way := range []string{"raw upload", "multipart upload", "download"} {
		if err := measureFile(server.Ready, way, size, want); err != nil {
			return fmt.Errorf("%s: %w", way, err)
		}
	}
	return nil
}

func measureFile(server, way string, size int64, want uint32) error {
	service, err := start("files", server, "")
	if err != nil {
		return err
	}
	defer service.Stop()
	edge, err := start("edge", server, "0")
	if err != nil {
		return err
	}
	defer edge.Stop()
	edgeIdle, serviceIdle, begin := edge.peakMB(), service.peakMB(), time.Now()
	got, err := transfer(edge.address, way, size)
	if err != nil {
		return err
	} else if got != want {
		return errors.New("the file has changed")
	}
	fmt.Printf("%-17s %5.0f MB/s   gateway %.1f MB (idle %.1f)   service %.1f MB (idle %.1f)\n",
		way, float64(size)/1e6/time.Since(begin).Seconds(), edge.peakMB(), edgeIdle, service.peakMB(), serviceIdle)
	return nil
}

// transfer returns the checksum of what arrived.
func transfer(address, way string, size int64) (sum uint32, _ error) {
	method, body, contentType := http.MethodPut, fileOf(size), "application/octet-stream"
	switch way {
	case "multipart upload":
		const head = "--edge\r\nContent-Disposition: form-data; name=file; filename=a.bin\r\n\r\n"
		body, contentType = io.MultiReader(strings.NewReader(head), body, strings.NewReader("\r\n--edge--\r\n")), "multipart/form-data; boundary=edge"
	case "download":
		method, body = http.MethodGet, http.NoBody
	}
	req, err := http.NewRequestWithContext(context.Background(), method, fmt.Sprintf("http://%s/file?size=%d", address, size), body)
	if err != nil {
		return 0, err
	}
	req.Header.Set("Content-Type", contentType)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return 0, errors.New(resp.Status)
	} else if method == http.MethodGet {
		return checksum(resp.Body)
	}
	_, err = fmt.Fscan(resp.Body, &sum)
	return sum, err
}
