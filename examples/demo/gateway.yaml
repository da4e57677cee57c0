apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: demo}
spec:
  gatewayClassName: portico
  listeners: [{name: http, protocol: HTTP, port: 8080}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: demo}
spec:
  parentRefs: [{name: demo}]
  rules:
  - backendRefs: [{name: blue, port: 80}]
  - matches: [{headers: [{name: x-version, value: green}]}]
    backendRefs: [{name: green, port: 80}]
  - matches: [{path: {value: /split}}]
    backendRefs: [{name: blue, port: 80, weight: 80}, {name: green, port: 80, weight: 20}]
  - matches: [{path: {value: /api/v1}}]
    filters:
    - {type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}}
    - {type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: x-api-version, value: "1"}]}}
    backendRefs: [{name: green, port: 80}]
  - matches: [{path: {value: /old}}]
    filters:
    - {type: RequestRedirect, requestRedirect: {statusCode: 301, path: {type: ReplaceFullPath, replaceFullPath: /}}}
