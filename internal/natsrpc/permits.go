package natsrpc

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/natsconn"
)

// NATS reports a denied publish late, and a connection keeps only its last
// error. So the first message to a subject waits for the server's verdict: for
// this many subjects, and for all of them once one was denied.
const (
	checkedSubjects = 64
	maxVerdicts     = 4096
	// denialLife is how long a denial stands without asking again.
	denialLife = 250 * time.Millisecond
)

// parcel is a message of calls.
type parcel struct {
	subject, reply string
	header         nats.Header
	data           []byte
	expires        time.Duration
	number         uint64 // of a shared message, or the ID of a lone call
	shared         bool
}

// permits publishes parcels. Those that wait for a verdict do so on a goroutine of their own, and hold up no others.
type permits struct {
	conn    *natsconn.Conn
	notSent func(*parcel, error)
	waiting *outbox[*parcel]

	mu         sync.Mutex
	verdicts   map[string]*verdict
	everDenied bool
}

type verdict struct {
	waiting int // parcels, which later ones must not overtake
	allowed bool
	denial  error
	until   time.Duration // of the denial
}

func (ps *permits) publish(p parcel) {
	var err error
	switch {
	case ps.conn.IsReconnecting(): // it must not queue behind a check, which may be waiting for the connection
		err = nats.ErrDisconnected
	case ps.mustWait(p.subject):
		later := p
		later.data = slices.Clone(p.data)
		ps.waiting.put(&later)
	default:
		err = ps.write(&p)
	}
	if err != nil {
		failed := p
		ps.notSent(&failed, err)
	}
}

// mustWait also counts the parcel as waiting, if so.
func (ps *permits) mustWait(subject string) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	v := ps.verdicts[subject]
	if v == nil && (ps.everDenied || len(ps.verdicts) < checkedSubjects) {
		if len(ps.verdicts) >= maxVerdicts {
			maps.DeleteFunc(ps.verdicts, func(_ string, v *verdict) bool { return v.waiting == 0 })
		}
		v = &verdict{}
		ps.verdicts[subject] = v
	}
	waits := v != nil && (v.waiting > 0 || !v.allowed)
	if waits {
		v.waiting++
	}
	return waits
}

// write returns an error only if the message reached nobody. It is not for a connection
// that is reconnecting, whose buffer would send it when its caller may have given up.
func (ps *permits) write(p *parcel) error {
	return ps.conn.PublishMsg(&nats.Msg{Subject: p.subject, Reply: p.reply, Header: p.header, Data: p.data})
}

// check sends the parcels that wait, all within one round trip.
func (ps *permits) check(ctx context.Context, parcels []*parcel) {
	failed := make([]error, len(parcels))
	verdicts, err := ps.conn.CheckEach(ctx, func() (unsure []string) {
		for i, p := range parcels {
			ps.mu.Lock()
			v := *ps.verdicts[p.subject]
			ps.mu.Unlock()
			switch now := clock.Now(); {
			case now >= p.expires:
			case now < v.until:
				failed[i] = v.denial
			case ps.conn.IsReconnecting():
				failed[i] = nats.ErrDisconnected
			default:
				if failed[i] = ps.write(p); failed[i] == nil && !v.allowed {
					unsure = append(unsure, p.subject)
				}
			}
		}
		return unsure
	})
	for i, p := range parcels {
		denial, judged := verdicts[p.subject]
		ps.mu.Lock()
		v := ps.verdicts[p.subject]
		if v.waiting--; denial != nil {
			v.denial, v.until, ps.everDenied, failed[i] = denial, clock.Now()+denialLife, true, denial
		} else if judged && err == nil {
			v.allowed = true
		}
		ps.mu.Unlock()
		if failed[i] != nil {
			ps.notSent(p, failed[i])
		}
	}
}

// knows takes a denial that the connection has reported. It returns true if no
// parcel went there unchecked. Otherwise the next ones are checked.
func (ps *permits) knows(subject string) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	v := ps.verdicts[subject]
	if v != nil && !v.allowed {
		return true
	}
	if ps.everDenied = true; v != nil {
		v.allowed = false
	}
	return false
}
