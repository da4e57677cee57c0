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
  hostnames: [shop.test]
  rules:
  - name: api
    matches: [{path: {value: /api}, method: GET}]
    filters:
    - {type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}}
    - {type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: a, value: b}]}}
    - {type: CORS, cors: {allowOrigins: ["https://shop.test"]}}
    timeouts: {request: 10s}
    retry: {attempts: 1, codes: [502]}
    backendRefs: [{name: web, port: 80}]
  - matches: [{path: {type: Exact, value: /old}}]
    filters: [{type: RequestRedirect, requestRedirect: {hostname: new.test}}]
  - matches: [{headers: [{name: a, value: b}], queryParams: [{name: c, value: d}]}, {path: {type: RegularExpression, value: "/v[0-9]"}}]
    backendRefs: [{name: missing, port: 80}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {ports: [{port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{port: 1}]
endpoints: [{addresses: [127.0.0.1]}]
---
apiVersion: portico.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: demo}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: demo}]
  timeouts: {idle: 30s}
  accessLog: {format: JSON}
  tracing: {url: "http://web", sampleOneIn: 1000000}
---
apiVersion: portico.dev/v1alpha1
kind: BackendPolicy
metadata: {name: web}
spec:
  targetRefs: [{group: "", kind: Service, name: web}]
  limits: {connections: 100}
---
apiVersion: portico.dev/v1alpha1
kind: FilterPolicy
metadata: {name: demo}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: demo}]
  ipAccess: {deny: [192.0.2.0/24]}
  rateLimit: {requests: 100, per: 1s}
