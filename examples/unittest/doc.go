// Package unittest shows, in its tests, how to test code that uses hotset.
package unittest
