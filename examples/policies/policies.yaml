# One policy of each kind, for the objects in gateway.yaml.
apiVersion: portico.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: edge}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: edge}]
  clientAddress: {source: XForwardedFor, trustedCIDRs: [10.0.0.0/8]}
  timeouts: {idle: 2m}
  backendTimeouts: {request: 30s}
  strictPaths: true
---
apiVersion: portico.dev/v1alpha1
kind: BackendPolicy
metadata: {name: web}
spec:
  targetRefs: [{kind: Service, name: web}]
  healthCheck: {http: {path: /healthz}, interval: 5s}
  limits: {connections: 200, pendingRequests: 100}
  affinity: {cookie: {name: server, ttl: 1h}}
---
apiVersion: portico.dev/v1alpha1
kind: FilterPolicy
metadata: {name: app}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: app}]
  ipAccess: {deny: [192.0.2.0/24]}
  rateLimit: {requests: 100, per: 1s, burst: 200}
  bodyLimit: {maxBytes: 10Mi}
  compression: {}
