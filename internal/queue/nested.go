package queue

import "slices"

// nested is the jobs of the Nested policy. One may wait only while another that is at least as
// deep is running, and the deepest gets the next free place. So the deepest running job never
// waits for one that waits, and there is no deadlock.
type nested struct {
	kept    int     // running places that other jobs leave free
	running []int32 // by depth, with no zero at the end
	waiting []Entry // the deepest last, and of those the oldest
}

func (n *nested) mayWait(e *Entry) bool { return int(e.Depth) < len(n.running) }

func (n *nested) push(e Entry) {
	i, _ := slices.BinarySearchFunc(n.waiting, e.Depth, func(w Entry, depth uint8) int { return int(w.Depth) - int(depth) })
	n.waiting = slices.Insert(n.waiting, i, e)
}

func (n *nested) pop() Entry {
	last := len(n.waiting) - 1
	e := n.waiting[last]
	n.waiting = slices.Delete(n.waiting, last, last+1)
	return e
}

func (n *nested) count(e *Entry, change int32) {
	for !n.mayWait(e) {
		n.running = append(n.running, 0)
	}
	for n.running[e.Depth] += change; len(n.running) > 0 && n.running[len(n.running)-1] == 0; {
		n.running = n.running[:len(n.running)-1]
	}
}
