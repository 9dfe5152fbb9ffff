package auth

// Protects tells package app that a reload must not turn the plugin off.
func (*Auth) Protects() bool { return true }
