# An internet-facing Network Load Balancer, made by the AWS Load Balancer Controller, that sends straight to the pods.
apiVersion: portico.dev/v1alpha1
kind: GatewayParameters
metadata: {name: nlb}
spec:
  deployment:
    resources:
      requests: {cpu: 500m, memory: 64Mi}
    topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: topology.kubernetes.io/zone
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {gateway.networking.k8s.io/gateway-name: public}
  service:
    loadBalancerClass: service.k8s.aws/nlb
    annotations:
      service.beta.kubernetes.io/aws-load-balancer-scheme: internet-facing
      service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip
      service.beta.kubernetes.io/aws-load-balancer-target-group-attributes: preserve_client_ip.enabled=true
      service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol: http
      service.beta.kubernetes.io/aws-load-balancer-healthcheck-port: "19100"
      service.beta.kubernetes.io/aws-load-balancer-healthcheck-path: /readyz
  horizontalPodAutoscaler: {minReplicas: 3, maxReplicas: 12}
  podDisruptionBudget: {maxUnavailable: 1}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: public}
spec:
  gatewayClassName: portico
  infrastructure:
    parametersRef: {group: portico.dev, kind: GatewayParameters, name: nlb}
  listeners: [{name: http, protocol: HTTP, port: 80}]
