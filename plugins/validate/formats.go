package validate

import (
	"errors"
	"net/netip"
	"regexp"
	"strings"
	"unicode"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"golang.org/x/net/idna"
)

// formats replace the library's, which has no idn- formats and takes "@example.com" for an address.
var formats = []*jsonschema.Format{
	textFormat("email", func(text string) bool { return isASCII(text) && isEmail(text) }),
	textFormat("idn-email", isEmail),
	textFormat("idn-hostname", func(text string) bool { return isDomain(strings.TrimSuffix(text, ".")) }),
}

var errFormat = errors.New("the text does not have the format")

func textFormat(name string, fits func(string) bool) *jsonschema.Format {
	return &jsonschema.Format{Name: name, Validate: func(value any) error {
		if text, ok := value.(string); ok && !fits(text) {
			return errFormat
		}
		return nil
	}}
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII })
}

// localPart is what comes before the @ in RFC 5321, with the characters that RFC 6531 adds.
var localPart = func() *regexp.Regexp {
	const foreign = `[^\x00-\x{a0}\p{Z}\p{Cc}]`
	const atom = "(?:[\\w!#$%&'*+/=?^`{|}~-]|" + foreign + ")+"
	return regexp.MustCompile(`^(?:` + atom + `(?:\.` + atom + `)*|"(?:[ !#-\[\]-~]|\\[ -~]|` + foreign + `)+")$`)
}()

func isEmail(text string) bool {
	at := strings.LastIndexByte(text, '@')
	if at < 0 || at > 64 || len(text) > 254 || !localPart.MatchString(text[:at]) {
		return false
	}
	domain := text[at+1:]
	if literal, ok := strings.CutPrefix(domain, "["); ok {
		literal, closed := strings.CutSuffix(literal, "]")
		literal, six := strings.CutPrefix(literal, "IPv6:")
		ip, err := netip.ParseAddr(literal)
		return closed && err == nil && ip.Is6() == six && ip.Zone() == ""
	}
	return isDomain(domain)
}

var domains = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.VerifyDNSLength(true))

func isDomain(text string) bool {
	const longest = 4 * 253 // in UTF-8
	if len(text) > longest {
		return false
	}
	ascii, err := domains.ToASCII(text)
	return err == nil && !strings.HasSuffix(ascii, ".")
}
