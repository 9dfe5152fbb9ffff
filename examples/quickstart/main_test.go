package main

import (
	"log"
	"os"
	"testing"
)

func TestMain(m *testing.M) {
	store, err := os.MkdirTemp("", "quickstart")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(store)
	os.Clearenv() // no NATS_URL, and a store of its own
	os.Setenv("XDG_DATA_HOME", store)
	m.Run()
}

func Example() {
	main()
	// Output:
	// tax on 100 in US: 10.00
	// tax on 100 in DE: 19.00
}
