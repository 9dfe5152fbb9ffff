package upload_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"strings"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/upload"
)

type Attachment struct {
	Ticket int `json:"ticket"`
}

var Attach = upload.Define[Attachment, string]("topic:tickets,cmd:attach")

func attach(_ context.Context, in Attachment, file upload.File) (string, error) {
	size, err := io.Copy(io.Discard, file)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("ticket %d has %s, %d bytes", in.Ticket, file.Name, size), nil
}

func Example() {
	ctx := context.Background()
	host, err := core.New(core.Config{Name: "tickets"})
	if err != nil {
		log.Fatal(err)
	}
	_, err = Attach.Add(host, attach)
	if err := errors.Join(err, host.Start(ctx)); err != nil {
		log.Fatal(err)
	}
	defer host.Stop(ctx) //nolint:errcheck // an example

	file := upload.File{Reader: strings.NewReader("it does not start"), Name: "report.txt"}
	result, err := Attach.Act(ctx, host, Attachment{Ticket: 7}, file)
	fmt.Println(result, err)
	// Output: ticket 7 has report.txt, 17 bytes <nil>
}
