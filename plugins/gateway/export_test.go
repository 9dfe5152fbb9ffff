package gateway

// Buffered returns how many bytes count against max_buffered.
func (g *Gateway) Buffered() int { return g.budget.Used() }
