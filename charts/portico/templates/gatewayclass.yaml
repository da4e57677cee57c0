{{- if .Values.gatewayClass.create }}
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: {{ .Values.gatewayClass.name | quote }}
  labels:
    {{- include "portico.labels" . | nindent 4 }}
spec:
  controllerName: portico.dev/gateway
  {{- if .Values.gatewayClass.parameters }}
  parametersRef: {group: portico.dev, kind: GatewayParameters, name: portico, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: portico.dev/v1alpha1
kind: GatewayParameters
metadata:
  {{- include "portico.metadata" . | nindent 2 }}
spec: {{ toJson .Values.gatewayClass.parameters }}
  {{- end }}
{{- end }}
