# An administrator delegates the domain first:
#   kubectl label namespace default portico.dev/apex=acme.example
# Put your own domain here, and point it and its wildcard at the address that `kubectl get gateway edge` shows. Use a
# namespace with a Service `web` and no other Gateway `edge`. For a certificate that browsers trust, use letsencrypt-prod.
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
