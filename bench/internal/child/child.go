// Package child runs parts of a benchmark in processes of their own.
package child

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const roleVariable = "PATCHBAY_BENCH_ROLE"

// Role starts a child's work, and returns one line for the parent.
type Role func(args []string) (ready string, err error)

// Main plays a role and exits if this process is a child. Call it first in main.
// The role "server" is built in: a NATS server whose line is its URL.
func Main(roles map[string]Role) {
	name := os.Getenv(roleVariable)
	if name == "" {
		return
	}
	role := roles[name]
	if name == "server" {
		role = natsServer
	}
	ready, err := role(os.Args[1:])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(ready)
	_, _ = io.Copy(io.Discard, os.Stdin) // ends with the parent
	for _, do := range atExit {
		do()
	}
	os.Exit(0)
}

var atExit []func()

// AtExit runs do when the parent stops this child.
func AtExit(do func()) { atExit = append(atExit, do) }

// natsServer takes an optional store directory, which turns JetStream on.
func natsServer(args []string) (string, error) {
	opts := &server.Options{Host: "127.0.0.1", Port: -1, NoLog: true}
	if len(args) > 0 {
		opts.JetStream, opts.StoreDir = true, args[0]
	}
	s, err := server.NewServer(opts)
	if err != nil {
		return "", err
	}
	if s.Start(); !s.ReadyForConnections(10 * time.Second) {
		return "", errors.New("the server is not ready")
	}
	return s.ClientURL(), nil
}

// Process is a running child.
type Process struct {
	Ready string // its first line
	cmd   *exec.Cmd
	input io.Closer
}

// Start runs this program again in a role, and waits for its line.
func Start(role string, args ...string) (*Process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self, args...)
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	return Exec(cmd)
}

// Exec starts any program that prints a line when ready, and exits when its input ends.
func Exec(cmd *exec.Cmd) (*Process, error) {
	cmd.Stderr = os.Stderr
	input, inErr := cmd.StdinPipe()
	output, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, err
	}
	line, err := bufio.NewReader(output).ReadString('\n')
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s did not start", cmd), cmd.Wait())
	}
	return &Process{strings.TrimSpace(line), cmd, input}, nil
}

// Stop lets the child finish and waits for it.
func (p *Process) Stop() {
	_ = p.input.Close()
	_ = p.cmd.Wait() // it has reported any error itself
}

// Kill ends the child at once.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	p.Stop()
}
