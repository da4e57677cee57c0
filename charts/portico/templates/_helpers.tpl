{{- define "portico.selector" -}}
app.kubernetes.io/name: portico
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "portico.labels" -}}
{{ include "portico.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Names are fixed: a cluster has one controller for the name portico.dev/gateway, and a second release must fail. */}}
{{- define "portico.metadata" -}}
name: portico
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "portico.labels" . | nindent 2 }}
{{- end }}

{{- define "portico.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag }}
{{- end }}

{{- define "portico.clusterMetadata" -}}
name: portico
labels:
  {{- include "portico.labels" . | nindent 2 }}
{{- end }}

{{- define "portico.monitoringMetadata" -}}
{{ include "portico.metadata" . }}
  {{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
