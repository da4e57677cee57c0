// Servers that are made of other projects' own code, for Portico's tests to talk to.
//
//	peers provider ADDRESS REDIRECT_URL
//	peers authz ADDRESS
package main

import (
	"log"
	"net"
	"os"
)

func main() {
	listener, err := net.Listen("tcp", os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	switch os.Args[1] {
	case "provider":
		log.Fatal(serveProvider(listener, os.Args[3]))
	case "authz":
		log.Fatal(serveAuthz(listener))
	default:
		log.Fatalf("there is no server named %s", os.Args[1])
	}
}
