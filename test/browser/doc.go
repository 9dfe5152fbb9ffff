// Package browser drives the console in Chromium. The script .ci/console runs its test.
package browser
