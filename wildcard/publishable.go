package wildcard

// MaxPublishable keeps a subject well inside the server's control line. A longer line closes the connection for good.
const MaxPublishable = 2048

// Publishable reports whether subject is safe to publish to: valid, without wildcards, and not too long.
func Publishable(subject string) bool {
	wild, err := Check(subject)
	return err == nil && !wild && len(subject) <= MaxPublishable
}
