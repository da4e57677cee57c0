// Package conformance_test runs the official Gateway API suite. Start it with `cargo xtask conformance`.
package conformance_test

import (
	"testing"

	"sigs.k8s.io/gateway-api/conformance"
)

func TestConformance(t *testing.T) {
	conformance.RunConformance(t)
}
