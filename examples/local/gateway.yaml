# A gateway in front of two programs on this machine:
#
#   python3 -m http.server 9001 &
#   python3 -m http.server 9002 &
#   portico run examples/local
#   curl localhost:8080/ localhost:8080/api/
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: local}
spec:
  gatewayClassName: portico
  listeners: [{name: http, protocol: HTTP, port: 8080}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: site}
spec:
  parentRefs: [{name: local}]
  rules:
  - backendRefs: [{name: localhost, port: 9001}]
  - matches: [{path: {value: /api}}]
    filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}}]
    backendRefs: [{name: localhost, port: 9002}]
---
apiVersion: v1
kind: Service
metadata: {name: localhost}
spec: {type: ExternalName, externalName: localhost}
