# One file for both the static and the dynamic configuration.
global: {checkNewVersion: false, sendAnonymousUsage: false}
log: {level: ERROR}
providers: {file: {filename: running/$FILE}}
serversTransport: {maxIdleConnsPerHost: 256}
entryPoints:
  plain: {address: "127.0.0.1:$PLAIN"}
  tls: {address: "127.0.0.1:$TLS"}
  grpc: {address: "127.0.0.1:$GRPC"}
  tcp: {address: "127.0.0.1:$TCP"}
tls:
  stores: {default: {defaultCertificate: {certFile: tls.crt, keyFile: tls.key}}}
http:
  routers:
    plain: {entryPoints: [plain], rule: "PathPrefix(`/`)", service: backend}
    tls: {entryPoints: [tls], rule: "PathPrefix(`/`)", service: backend, tls: {}}
    grpc: {entryPoints: [grpc], rule: "PathPrefix(`/`)", service: calls}
  services:
    backend: {loadBalancer: {servers: [{url: "http://127.0.0.1:$BACKEND"}]}}
    calls: {loadBalancer: {servers: [{url: "h2c://127.0.0.1:$CALLS"}]}}
tcp:
  routers:
    tcp: {entryPoints: [tcp], rule: "HostSNI(`*`)", service: backend}
  services:
    backend: {loadBalancer: {servers: [{address: "127.0.0.1:$BACKEND"}]}}
