package natscontext_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/patchbay-go/patchbay/core"
	natscontext "github.com/patchbay-go/patchbay/plugins/context"
	"github.com/patchbay-go/patchbay/plugins/embedded"
)

func Example() {
	ctx := context.Background()
	name, cleanUp := stagingContext(ctx)
	defer cleanUp()

	conn, err := natscontext.Connect(ctx, name) // "staging", a .json file, or "" for the selected one
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = conn.Close(ctx) }()

	host, err := core.New(core.Config{Name: "billing", Conn: conn.Conn})
	if err != nil {
		log.Panic(err)
	}
	if err := conn.Decorate(host); err != nil { // passes on the JetStream domain
		log.Panic(err)
	}

	used, _ := natscontext.From(host)
	fmt.Println(used.Name, conn.Conn.Status())
	// Output: staging CONNECTED
}

// stagingContext starts a server and writes a context for it.
func stagingContext(ctx context.Context) (file string, cleanUp func()) {
	dir, _ := os.MkdirTemp("", "example")
	server, err := embedded.Start(ctx, "staging", embedded.Config{Listen: "0", StoreDir: core.Path(dir)}, nil)
	if err != nil {
		log.Panic(err)
	}
	file = filepath.Join(dir, "staging.json")
	if err := os.WriteFile(file, fmt.Appendf(nil, `{"url": %q}`, server.URL()), 0o600); err != nil {
		log.Panic(err)
	}
	return file, func() { _, _ = server.Stop(ctx), os.RemoveAll(dir) }
}
