// Command otlp runs the OpenTelemetry Collector's OTLP receiver, and prints each span that it accepts as a line of
// JSON. Its arguments are the protocol, which is http or grpc, and the address.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"

	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func show(_ context.Context, traces ptrace.Traces) error {
	for _, resource := range traces.ResourceSpans().All() {
		for _, scope := range resource.ScopeSpans().All() {
			for _, span := range scope.Spans().All() {
				check(json.NewEncoder(os.Stdout).Encode(map[string]any{
					"resource":   resource.Resource().Attributes().AsRaw(),
					"attributes": span.Attributes().AsRaw(),
					"name":       span.Name(),
					"kind":       span.Kind().String(),
					"status":     span.Status().Code().String(),
					"trace":      span.TraceID().String(),
					"id":         span.SpanID().String(),
					"parent":     span.ParentSpanID().String(),
					"millis":     span.EndTimestamp().AsTime().Sub(span.StartTimestamp().AsTime()).Milliseconds(),
				}))
			}
		}
	}
	return nil
}

func main() {
	factory := otlpreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	check(confmap.NewFromStringMap(map[string]any{"protocols::" + os.Args[1] + "::endpoint": os.Args[2]}).Unmarshal(config))
	sink, err := consumer.NewTraces(show)
	check(err)
	receiver, err := factory.CreateTraces(context.Background(), receivertest.NewNopSettings(factory.Type()), config, sink)
	check(err)
	check(receiver.Start(context.Background(), componenttest.NewNopHost()))
	fmt.Println("ready")
	// It ends with whoever started it.
	_, err = io.Copy(io.Discard, os.Stdin)
	check(err)
}
