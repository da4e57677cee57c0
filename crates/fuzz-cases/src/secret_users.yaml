apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: portico
  tls: {frontend: {default: {validation: {caCertificateRefs: [{group: "", kind: Secret, name: s}]}}}}
  listeners: [{name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: s}]}}]
---
apiVersion: portico.dev/v1alpha1
kind: FilterPolicy
metadata: {name: passwords}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: edge}]
  basicAuth: {secretRef: {name: s, key: tls.crt}}
---
apiVersion: portico.dev/v1alpha1
kind: FilterPolicy
metadata: {name: tokens}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: edge, sectionName: https}]
  jwt: {providers: [{name: a, issuer: a, jwks: {secretRef: {name: s, key: tls.crt}}}]}
