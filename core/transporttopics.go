package core

import "github.com/patchbay-go/patchbay/wildcard"

// transportOf returns the transport of a call's or a route's topic, or nil: the
// one that was set for that very topic, else the first whose wildcard covers it.
func (h *Host) transportOf(topic string) *Transport {
	if t := h.transports[topic]; t != nil {
		return t
	}
	for _, filter := range h.wildTransports {
		if wildcard.Covers(filter, topic) {
			return h.transports[filter]
		}
	}
	return nil
}
