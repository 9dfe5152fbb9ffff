package wire

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/patchbay-go/patchbay/core/driver"
)

// shortKinds are the kinds that the protocol abbreviates to their index. That only saves bytes.
var shortKinds = [...]driver.Kind{
	{}, driver.Event,
	driver.NewKind("stream", driver.LongLived),
	driver.NewKind("gather", driver.NoRetry),
	driver.NewKind("durable", driver.Watched|driver.NoRetry|driver.OneWay),
}

// namedKind is the code of every other kind, whose name and traits are in headerKindName.
const namedKind = byte(len(shortKinds))

func kindCode(k driver.Kind) byte {
	if i := slices.Index(shortKinds[:], k); i >= 0 {
		return byte(i)
	}
	return namedKind
}

func kindText(k driver.Kind) string { return k.String() + " " + strconv.Itoa(int(k.Traits())) }

func readKind(code byte, text string) (driver.Kind, error) {
	if code < namedKind {
		return shortKinds[code], nil
	}
	name, number, _ := strings.Cut(text, " ")
	traits, err := strconv.ParseUint(number, 10, 8)
	if code > namedKind || !IsName(name) || err != nil {
		return driver.Kind{}, fmt.Errorf("unknown kind of call %d", code)
	}
	return driver.NewKind(name, driver.Trait(traits)), nil
}
