package wire

const (
	MaxSenders = maxSenders
	MaxQueued  = maxQueued
	FarAway    = farAway
)

// Queued returns the number of ops that wait for a sender.
func (c *Client) Queued() int {
	c.main.mu.Lock()
	defer c.main.mu.Unlock()
	return c.main.queued()
}

// IgnoreSilence keeps time alone from opening the breaker of a Client that has sent nothing yet.
func (c *Client) IgnoreSilence() { c.main.watching = true }
