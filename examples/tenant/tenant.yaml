# An administrator delegates the domain first:
#   kubectl label namespace default portico.dev/apex=acme.example
apiVersion: portico.dev/v1alpha1
kind: TenantGateway
metadata: {name: edge}
spec:
  apex: acme.example
  issuerName: letsencrypt-stage
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop}
spec:
  parentRefs: [{name: edge}]
  hostnames: [shop.acme.example]
  rules:
  - backendRefs: [{name: web, port: 80}]
