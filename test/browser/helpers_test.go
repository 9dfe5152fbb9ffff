package browser

import (
	"bufio"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/launcher"
	"github.com/go-rod/rod/lib/proto"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	chromium    = flag.String("browser", "", "path of Chromium; without it, the test is skipped")
	screenshots = flag.String("screenshots", "", "directory for a light and a dark picture of each view")
)

const patience = 90 * time.Second

// startShop runs the shop without arguments, and returns the addresses that it prints.
func startShop(t *testing.T) (consoleURL, natsURL string) {
	binary := filepath.Join(t.TempDir(), "shop")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "./examples/shop")
	build.Dir = "../.."
	out, err := build.CombinedOutput()
	require.NoError(t, err, string(out))

	shop := exec.Command(binary)
	shop.Stderr = os.Stderr
	stdout, err := shop.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, shop.Start())
	kill := time.AfterFunc(patience, func() { _ = shop.Process.Kill() })
	t.Cleanup(func() {
		kill.Reset(patience)
		defer kill.Stop()
		assert.NoError(t, shop.Process.Signal(syscall.SIGTERM))
		assert.NoError(t, shop.Wait())
	})
	defer kill.Stop()
	for lines := bufio.NewScanner(stdout); natsURL == "" && lines.Scan(); {
		switch words := strings.Fields(lines.Text()); {
		case len(words) != 2:
		case words[0] == "Console:":
			consoleURL = words[1]
		case words[0] == "NATS:":
			natsURL = words[1]
		}
	}
	require.NotEmpty(t, natsURL, "the shop printed no address")
	return consoleURL, natsURL
}

// tab is a page whose methods wait for what they need.
type tab struct {
	*rod.Page
	t *testing.T
}

// openTab fails the test if the page ever throws, logs an error or loads from another address.
func openTab(t *testing.T, url string) tab {
	l := launcher.New().Bin(*chromium).Leakless(false).NoSandbox(os.Geteuid() == 0).
		Set("disable-gpu").Set("disable-quic").Set("disable-component-update").Set("hide-scrollbars").
		Set("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	control, err := l.Launch()
	require.NoError(t, err)
	t.Cleanup(l.Cleanup)
	browser := rod.New().ControlURL(control).NoDefaultDevice()
	require.NoError(t, browser.Connect())
	t.Cleanup(func() { _ = browser.Close() })
	page, err := browser.Page(proto.TargetCreateTarget{})
	require.NoError(t, err)
	require.NoError(t, page.SetViewport(&proto.EmulationSetDeviceMetricsOverride{Width: 1360, Height: 780, DeviceScaleFactor: 1}))

	var mu sync.Mutex
	var faults []string
	fault := func(is bool, text string) {
		mu.Lock()
		defer mu.Unlock()
		if is {
			faults = append(faults, text)
		}
	}
	go page.EachEvent(
		func(e *proto.RuntimeExceptionThrown) { fault(true, e.ExceptionDetails.Exception.Description) },
		func(e *proto.RuntimeConsoleAPICalled) {
			fault(e.Type == proto.RuntimeConsoleAPICalledTypeError, e.Args[0].Description)
		},
		func(e *proto.LogEntryAdded) { fault(e.Entry.Source == proto.LogLogEntrySourceSecurity, e.Entry.Text) },
		func(e *proto.NetworkRequestWillBeSent) {
			fault(!strings.HasPrefix(e.Request.URL, url), "loads "+e.Request.URL)
		},
	)()
	t.Cleanup(func() {
		mu.Lock()
		defer mu.Unlock()
		assert.Empty(t, faults)
	})
	require.NoError(t, page.Navigate(url))
	return tab{page, t}
}

// until waits for a function in the page to return true. Finding an element and using it
// are one step there, so an update of the page cannot come between them.
func (p tab) until(js string, args ...any) {
	p.t.Helper()
	if err := p.Timeout(patience).Wait(rod.Eval(js, args...)); err != nil {
		text, _ := p.Timeout(patience).Eval(`() => document.body.innerText.slice(0, 3000)`)
		require.NoError(p.t, err, "waiting for %v on the page:\n%v", args, text)
	}
}

const find = `[...document.querySelectorAll(selector)].find((e) => new RegExp(text, 's').test(e.textContent))`

// see waits for an element whose text fits a regular expression.
func (p tab) see(selector, text string) {
	p.t.Helper()
	p.until(`(selector, text) => Boolean(`+find+`)`, selector, text)
}

func (p tab) focus(selector, text string) {
	p.t.Helper()
	p.until(`(selector, text) => { const e = `+find+`; e?.focus(); return Boolean(e) }`, selector, text)
}

func (p tab) click(selector, text string) {
	p.t.Helper()
	p.until(`(selector, text) => { const e = `+find+`; e?.click(); return Boolean(e) }`, selector, text)
}

func (p tab) fill(selector, text string) {
	p.t.Helper()
	p.until(`(selector) => { const e = document.querySelector(selector); e?.focus(); e?.select(); return Boolean(e) }`, selector)
	require.NoError(p.t, p.InsertText(text))
}

func (p tab) press(keys ...input.Key) {
	p.t.Helper()
	require.NoError(p.t, p.Keyboard.Type(keys...))
}

func (p tab) open(view string) {
	p.t.Helper()
	p.click("nav a", view)
	p.see("h1", view)
}

func (p tab) screenshot(name string) {
	if *screenshots == "" {
		return
	}
	for range 2 {
		p.click("#theme", "")
		theme, err := p.Eval(`() => document.documentElement.dataset.theme`)
		require.NoError(p.t, err)
		picture, err := p.Screenshot(false, nil)
		require.NoError(p.t, err)
		require.NoError(p.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+theme.Value.Str()+".png"), picture, 0o600))
	}
}
