//go:build unix

package manual

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/patchbaytest"
)

const patience = time.Minute

var (
	goRun    = regexp.MustCompile(`go run \./?(\w*)`)
	ellipsis = regexp.MustCompile(` ?(\\\.){3} ?`) // once it is quoted
)

// reader follows pages in an empty folder, with free ports in place of those that the pages name.
type reader struct {
	t         *testing.T
	folder    string
	env       []string
	ports     *strings.Replacer
	program   string // what "go run ." runs
	terminals map[string]*terminal
	commands  int
}

func newReader(t *testing.T) *reader {
	var ports []string
	for _, port := range []string{":4222", ":8080", ":9464", ":7420"} {
		ports = append(ports, port, fmt.Sprint(":", patchbaytest.Port(t)))
	}
	return &reader{
		t: t, folder: t.TempDir(), ports: strings.NewReplacer(ports...), terminals: map[string]*terminal{},
		env: []string{"PATH=" + programs(t) + ":" + os.Getenv("PATH"), "HOME=" + t.TempDir()},
	}
}

func (r *reader) follow(page string) {
	_, blocks := readPage(r.t, page)
	for _, b := range blocks {
		text := r.ports.Replace(b.text)
		if name, ok := strings.CutPrefix(b.info, "console terminal="); ok {
			r.watch(page, name, text)
		} else if b.info == "console" {
			for _, step := range strings.Split("\n"+text, "\n$ ")[1:] {
				command, output, _ := strings.Cut(step, "\n")
				r.run(page, command, output)
			}
		} else if b.name != "" {
			path := filepath.Join(r.folder, b.name)
			require.NoError(r.t, os.MkdirAll(filepath.Dir(path), 0o700))
			require.NoError(r.t, os.WriteFile(path, []byte(text), 0o600))
			if b.name == "main.go" {
				r.program = filepath.Base(filepath.Dir(b.source))
			}
		}
	}
}

func (r *reader) shell(ctx context.Context, command string) *exec.Cmd {
	r.commands++
	if _, err := exec.LookPath("curl"); err != nil && strings.Contains(command, "curl ") && os.Getenv("PATCHBAY_REQUIRE_TOOLS") != "1" {
		r.t.Skip("the page needs curl")
	}
	command = goRun.ReplaceAllStringFunc(command, func(run string) string {
		name := goRun.FindStringSubmatch(run)[1]
		require.FileExists(r.t, filepath.Join(r.folder, name, "main.go"), "the page runs a program that it has not shown")
		return cmp.Or(name, r.program)
	})
	cmd := exec.CommandContext(ctx, "sh", "-c", command)
	cmd.Dir, cmd.Env, cmd.WaitDelay = r.folder, slices.Clone(r.env), time.Second
	return cmd
}

// run runs a command to its end, and compares all of its output.
func (r *reader) run(page, command, want string) {
	if variable, ok := strings.CutPrefix(command, "export "); ok {
		r.env = append(r.env, variable)
		return
	}
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	cmd := r.shell(ctx, command)
	if !strings.Contains(command, " validate") {
		// This stands for the default address, at which client commands look for a server.
		cmd.Env = append(cmd.Env, r.ports.Replace("NATS_URL=nats://127.0.0.1:4222"))
	}
	out, err := cmd.CombinedOutput()
	if err != nil && (want == "" || goRun.MatchString(command)) {
		out = fmt.Appendln(out, err) // as go run does
	}
	r.t.Logf("$ %s\n%s", command, out)
	assert.True(r.t, regexp.MustCompile(`(?s)^`+expression(want)+`$`).MatchString(squeeze(string(out))),
		"%s shows other output for the last command:\n%s", page, want)
}

// terminal is a command that keeps running.
type terminal struct {
	cmd    *exec.Cmd
	output string // a file
	seen   int    // lines
}

func (r *reader) watch(page, name, text string) {
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if command, ok := strings.CutPrefix(line, "$ "); ok {
			r.terminals[name] = r.start(command)
			continue
		}
		term := r.terminals[name]
		require.NotNil(r.t, term, "%s: nothing runs in terminal %s", page, name)
		switch line {
		case "...":
		case "^C":
			require.NoError(r.t, term.cmd.Process.Signal(os.Interrupt))
			kill := time.AfterFunc(patience, func() { _ = term.cmd.Process.Kill() })
			require.NoError(r.t, term.cmd.Wait(), "%s: terminal %s", page, name)
			kill.Stop()
		default:
			r.await(page, term, line)
		}
	}
}

func (r *reader) start(command string) *terminal {
	output, err := os.CreateTemp(r.folder, "terminal")
	require.NoError(r.t, err)
	defer output.Close()
	cmd := r.shell(r.t.Context(), "exec env "+command)
	cmd.Stdout, cmd.Stderr = output, output
	require.NoError(r.t, cmd.Start())
	r.t.Cleanup(func() {
		_ = cmd.Wait() // the end of the test has killed it
		out, _ := os.ReadFile(output.Name())
		r.t.Logf("$ %s\n%s", command, out)
	})
	return &terminal{cmd: cmd, output: output.Name()}
}

func (r *reader) await(page string, term *terminal, want string) {
	pattern := regexp.MustCompile(`^` + expression(want) + `$`)
	require.EventuallyWithT(r.t, func(c *assert.CollectT) {
		out, err := os.ReadFile(term.output)
		require.NoError(c, err)
		at := slices.IndexFunc(strings.Split(string(out), "\n")[term.seen:], func(line string) bool { return pattern.MatchString(squeeze(line)) })
		require.GreaterOrEqual(c, at, 0, "%s\nThe page shows:\n%s\nThe terminal has:\n%s", page, want, out)
		term.seen += at + 1
	}, patience, 10*time.Millisecond)
}

// squeeze ignores white space, since the widths of a table's columns vary.
func squeeze(text string) string { return strings.Join(strings.Fields(text), " ") }

func expression(output string) string {
	return ellipsis.ReplaceAllString(regexp.QuoteMeta(squeeze(output)), ".*")
}
