# An internet-facing Network Load Balancer, made by the AWS Load Balancer Controller, that sends straight to the pods.
#
# Label the namespace first. A new pod is then ready only once the balancer uses it, and a rollout keeps an old pod until then:
#
#   kubectl label namespace NAME elbv2.k8s.aws/pod-readiness-gate-inject=enabled
apiVersion: portico.dev/v1alpha1
kind: GatewayParameters
metadata: {name: nlb}
spec:
  deployment:
    resources:
      requests: {cpu: 500m, memory: 64Mi}
  service:
    loadBalancerClass: service.k8s.aws/nlb
    annotations:
      service.beta.kubernetes.io/aws-load-balancer-scheme: internet-facing
      service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip
      service.beta.kubernetes.io/aws-load-balancer-proxy-protocol: "*"
      # A stopping proxy fails its health check, and by default that would cut the connections that it is finishing.
      service.beta.kubernetes.io/aws-load-balancer-target-group-attributes: >-
        deregistration_delay.timeout_seconds=300,target_health_state.unhealthy.connection_termination.enabled=false
      service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol: http
      service.beta.kubernetes.io/aws-load-balancer-healthcheck-port: "19100"
      service.beta.kubernetes.io/aws-load-balancer-healthcheck-path: /readyz
  horizontalPodAutoscaler: {minReplicas: 3, maxReplicas: 12}
---
apiVersion: portico.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: nlb}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: public}]
  # Put the ranges of the balancer's subnets here.
  clientAddress: {source: ProxyProtocol, trustedCIDRs: [10.0.0.0/8]}
  # The balancer sends new connections for minutes after a pod is told to stop. This outlasts the deregistration delay.
  drain: {delay: 5m10s}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: public}
spec:
  gatewayClassName: portico
  infrastructure:
    parametersRef: {group: portico.dev, kind: GatewayParameters, name: nlb}
  listeners: [{name: http, protocol: HTTP, port: 80}]
