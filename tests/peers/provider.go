package main

import (
	"log/slog"
	"net"
	"net/http"

	"github.com/zitadel/oidc/v3/example/server/exampleop"
	"github.com/zitadel/oidc/v3/example/server/storage"
)

// serveProvider runs ZITADEL's OpenID provider, with the users of its example and the client "web".
func serveProvider(listener net.Listener, redirectURL string) error {
	issuer := "http://" + listener.Addr().String() + "/"
	storage.RegisterClients(storage.WebClient("web", "secret", redirectURL))
	users := storage.NewStorage(storage.NewUserStore(issuer))
	return http.Serve(listener, exampleop.SetupServer(issuer, users, slog.New(slog.DiscardHandler), false))
}
