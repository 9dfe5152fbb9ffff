package tap

import (
	"regexp"
	"strings"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/tap/traffic"
)

const (
	// maxBody is how much of a body a view holds.
	maxBody = 4 << 10
	masked  = "***"
	// minToken keeps a trivial credential from masking every body.
	minToken = 4
)

// copyBodies runs on the call's goroutine, so it masks only what it alone knows: the call's own token.
func copyBodies(to *traffic.Call, call *driver.Call) {
	m := &call.Message
	credentials := []string{m.Meta.Get("authorization"), m.Header.Get("Authorization"), m.Header.Get("authorization")}
	copyOf := func(body []byte) string {
		to.Cut = to.Cut || len(body) > maxBody
		reach := maxBody // a token may lie across the cut
		for _, c := range credentials {
			reach = max(reach, maxBody+len(c))
		}
		text := string(body[:min(len(body), reach)])
		for _, c := range credentials {
			if token := c[strings.LastIndexByte(c, ' ')+1:]; len(token) >= minToken {
				text = strings.ReplaceAll(text, token, strings.Repeat("*", len(token)))
			}
		}
		return clip(text, maxBody)
	}
	to.Request, to.Reply = copyOf(m.Body), copyOf(call.Reply.Body)
	if to.Error != nil {
		to.Error.Message = copyOf([]byte(call.Reply.Err.Message))
	}
}

var (
	secretKey = regexp.MustCompile(`(?i)"[^"]*(token|passw|passphrase|secret|authorization|credential|cookie|jwt|(api|private)[-_]?key)[^"]*"\s*:\s*`)
	tokenText = regexp.MustCompile(`eyJ[\w-]{8,}(\.[\w-]*)*|(?i:bearer)[ +][\w.~+/=-]{8,}|\*{4,}`)
)

// maskSecrets hides what looks like a token, and the values of JSON keys that name secrets.
func maskSecrets(c *traffic.Call) {
	c.Request, c.Reply = mask(c.Request), mask(c.Reply)
	if c.Error != nil {
		c.Error.Message = mask(c.Error.Message)
	}
}

func mask(text string) string {
	var out strings.Builder
	for {
		key := secretKey.FindStringIndex(text)
		if key == nil {
			return tokenText.ReplaceAllLiteralString(out.String()+text, masked)
		}
		out.WriteString(text[:key[1]] + `"` + masked + `"`)
		text = afterValue(text[key[1]:])
	}
}

// afterValue skips the JSON value that text starts with, which may lack its end.
func afterValue(text string) string {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{' || c == '[':
			depth++
		case depth == 0 && (c == ',' || c == '}' || c == ']'):
			return text[i:]
		case c == '}' || c == ']':
			depth--
		}
	}
	return ""
}
