package main

import (
	"context"
	"net"

	auth "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
)

type authz struct {
	auth.UnimplementedAuthorizationServer
}

// serveAuthz runs Envoy's ext_authz service, with the messages that are generated from Envoy's protos.
func serveAuthz(listener net.Listener) error {
	server := grpc.NewServer()
	auth.RegisterAuthorizationServer(server, authz{})
	return server.Serve(listener)
}

// Check gives the answer that the header x-answer spells out in JSON. With none, it refuses, and the refusal's body is
// the question in JSON.
func (authz) Check(_ context.Context, question *auth.CheckRequest) (*auth.CheckResponse, error) {
	answer := &auth.CheckResponse{}
	text, isGiven := question.GetAttributes().GetRequest().GetHttp().GetHeaders()["x-answer"]
	if isGiven {
		return answer, protojson.Unmarshal([]byte(text), answer)
	}
	asked, err := protojson.Marshal(question)
	denied := &auth.DeniedHttpResponse{Body: string(asked)}
	answer.HttpResponse = &auth.CheckResponse_DeniedResponse{DeniedResponse: denied}
	return answer, err
}
