package core

// LeaveTopicSubject makes the host's actions reachable only through other hosts, which then must relay.
func (h *Host) LeaveTopicSubject(name string) {
	h.change.Lock()
	defer h.change.Unlock()
	h.link.Drain(h.life, h.topics[name].groups[groupKey{queue: ActionQueue}].subs)
}
