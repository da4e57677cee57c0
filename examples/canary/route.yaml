# On top of examples/cluster: a tenth of the requests, and all with `x-canary: yes`, go to the pods with app=web-next.
#
#   portico diff examples/canary    # what it would change in the cluster
#   kubectl apply -f examples/canary
#   portico wait httproute/web
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: web}
spec:
  parentRefs: [{name: edge}]
  rules:
  - backendRefs: [{name: web, port: 80, weight: 90}, {name: web-next, port: 80, weight: 10}]
  - matches: [{headers: [{name: x-canary, value: "yes"}]}]
    backendRefs: [{name: web-next, port: 80}]
---
apiVersion: v1
kind: Service
metadata: {name: web-next}
spec:
  selector: {app: web-next}
  ports: [{port: 80, targetPort: 8080}]
