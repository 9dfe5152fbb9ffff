package main

func Example() {
	main()
	// Output:
	// tax on 100 in US: 10.00
	// tax on 100 in DE: 19.00
}
