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
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: account}
spec:
  parentRefs: [{name: demo}]
  hostnames: [account.test]
  rules:
  - {name: pages, backendRefs: [{name: account, port: 80}]}
  - {name: keys, matches: [{path: {value: /keys}}], backendRefs: [{name: account, port: 80}]}
  - {name: staff, matches: [{path: {value: /staff}}], backendRefs: [{name: account, port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: account}
spec: {ports: [{port: 80}]}
---
apiVersion: v1
kind: Secret
metadata: {name: made-up}
stringData: {client-secret: this is no real secret at all}
---
apiVersion: portico.dev/v1alpha1
kind: BackendPolicy
metadata: {name: account}
spec:
  targetRefs: [{group: "", kind: Service, name: account}]
  timeouts: {connect: 2s, idle: 30s}
  tls: {insecureSkipVerify: true}
  slowStart: 10s
  affinity: {cookie: {name: pod}}
---
apiVersion: portico.dev/v1alpha1
kind: FilterPolicy
metadata: {name: pages}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: account, sectionName: pages}]
  csrf: {}
  oidc: {issuer: "https://id.test", clientID: account, clientSecretRef: {name: made-up}}
  authorization: {rules: [{action: Allow, when: "request.method == 'GET'"}]}
  headers: {response: {set: [{name: a, value: b}]}}
  errorPages: [{codes: [5xx], body: "Error ${status}"}]
  hsts: {}
  timeouts: {connect: 1s}
  retry: {attempts: 1}
---
apiVersion: portico.dev/v1alpha1
kind: FilterPolicy
metadata: {name: keys}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: account, sectionName: keys}]
  apiKey: {secretRef: {name: made-up}}
  rateLimit: {requests: 10, per: 1s, key: "claim:sub"}
  concurrencyLimit: {requests: 10}
  grpcWeb: {}
---
apiVersion: portico.dev/v1alpha1
kind: FilterPolicy
metadata: {name: staff}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: account, sectionName: staff}]
  forwardAuth: {url: "http://web/auth"}
  httpsRedirect: {}
