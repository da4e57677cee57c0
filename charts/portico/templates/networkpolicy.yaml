{{- if (.Values.networkPolicy).enabled }}
# It limits who reaches the controller. What the controller itself reaches depends on the cluster and on its issuers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "portico.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "portico.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: config}]
    from:
    - namespaceSelector: {}
      podSelector:
        matchExpressions: [{key: portico.dev/proxy, operator: Exists}]
    {{- if .Values.mesh.enabled }}
    - namespaceSelector:
        matchLabels: {portico.dev/mesh: enabled}
    {{- end }}
    {{- range .Values.networkPolicy.nodeCIDRs }}
    - ipBlock: {cidr: {{ quote . }}}
    {{- end }}
  {{- if .Values.mesh.enabled }}
  # The API server calls the webhook, from addresses that no selector can name.
  - ports: [{port: webhook}]
  {{- end }}
  - ports: [{port: admin}]
    {{- with .Values.networkPolicy.metricsFrom }}
    from: {{ toJson . }}
    {{- end }}
{{- end }}
