{{- with .Values.monitoring }}
{{- if .podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "portico.monitoringMetadata" $ | nindent 2 }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions:
    - {key: app.kubernetes.io/name, operator: In, values: [portico, portico-proxy, portico-consumer]}
  podMetricsEndpoints:
  - port: admin
    interval: {{ .podMonitor.interval | quote }}
    relabelings:
    - {sourceLabels: [__meta_kubernetes_pod_label_gateway_networking_k8s_io_gateway_name], targetLabel: gateway}
  # A proxy on the host's network declares no port.
  - interval: {{ .podMonitor.interval | quote }}
    relabelings:
    - {sourceLabels: [__meta_kubernetes_pod_label_portico_dev_host_network, __meta_kubernetes_pod_container_name], regex: true;proxy, action: keep}
    - {sourceLabels: [__meta_kubernetes_pod_ip], regex: "([^:]+)", replacement: "$1:19100", targetLabel: __address__}
    - {sourceLabels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", replacement: "[$1]:19100", targetLabel: __address__}
    - {sourceLabels: [__meta_kubernetes_pod_label_gateway_networking_k8s_io_gateway_name], targetLabel: gateway}
{{- end }}
{{- if .alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "portico.monitoringMetadata" $ | nindent 2 }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "portico.monitoringMetadata" $ | nindent 2 }}
    grafana_dashboard: "1"
data:
  portico.json: {{ $.Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
