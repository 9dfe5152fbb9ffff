package wire

import (
	"encoding/json"
	"time"
)

// Control is what a caller and a host that serves it say to each other about their calls.
// The host sends a question to the caller's inbox, and the caller sends it back, filled in, to AnswerTo.
type Control struct {
	AnswerTo string `json:"answerTo,omitempty"` // a direct subject of the host
	// Sent counts the bytes of the replies before the question. The answer confirms them, and grants a Window.
	Sent   int64 `json:"sent,omitempty"`
	Window int64 `json:"window,omitempty"`
	// Asked is the host's clock. Answered is the caller's.
	Asked    time.Duration `json:"asked,omitempty"`
	Answered time.Duration `json:"answered,omitempty"`
	// Closing says that the host is stopping. The answer follows the caller's last call to it.
	Closing bool `json:"closing,omitempty"`

	// Reconnected says that the sender has been away, so that messages either way may be lost.
	Reconnected bool `json:"reconnected,omitempty"`
	// Pending are the numbers of shared messages whose calls still wait. The host sends
	// back, as Missed, those that it never got and will now never run.
	Pending []uint64 `json:"pending,omitempty"`
	Missed  []uint64 `json:"missed,omitempty"`
}

// Encode returns the message for c.
func (c Control) Encode() []byte {
	data, _ := json.Marshal(c) // only text and numbers
	return append([]byte{Controls}, data...)
}

// ReadControl reports whether data is a Control.
func ReadControl(data []byte) (Control, bool) {
	if len(data) == 0 || data[0] != Controls {
		return Control{}, false
	}
	var c Control
	err := json.Unmarshal(data[1:], &c)
	return c, err == nil
}
