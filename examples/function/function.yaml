# For the namespace `default`. With no DNS for the domain, take the address from `kubectl get gateway fn`, and:
#   curl http://ADDRESS/ -H "host: hello.default.fn.example.net"
apiVersion: portico.dev/v1alpha1
kind: FunctionGateway
metadata: {name: fn}
spec:
  domain: fn.example.net
  gatewayDef: {gatewayClassName: portico}
  gatewaySpec:
    listeners:
    - {name: web, protocol: HTTP, port: 80, allowedRoutes: {namespaces: {from: All}}}
---
# It answers at http://hello.default.fn.example.net/ and http://hello.default.svc.cluster.local/.
apiVersion: portico.dev/v1alpha1
kind: Function
metadata: {name: hello}
spec:
  image: docker.io/nginxinc/nginx-unprivileged:1.29
  serving:
    scaleOptions: {maxReplicas: 6, targetConcurrency: 20, idleTimeout: 60s}
    triggers:
      http:
        port: 8080
        route: {gatewayRef: {name: fn, namespace: default}}
