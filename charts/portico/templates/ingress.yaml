{{- if (.Values.ingress).enabled }}
{{- $options := include "portico.ingress" . | fromJson }}
{{- if has $options.className $options.nginx.classes }}
{{- fail "ingress.className is Portico's own class, so it cannot be among ingress.nginx.classes" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: {{ $options.className | quote }}
  labels:
    {{- include "portico.labels" . | nindent 4 }}
  {{- if .Values.ingress.isDefaultClass }}
  annotations: {ingressclass.kubernetes.io/is-default-class: "true"}
  {{- end }}
spec:
  controller: portico.dev/ingress
{{- if not .Values.ingress.gateway }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: ingress
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "portico.labels" . | nindent 4 }}
  {{- /* It has the address that DNS points to, and migrated routes go on using it. */}}
  annotations: {helm.sh/resource-policy: keep}
spec:
  gatewayClassName: {{ .Values.gatewayClass.name | quote }}
  allowedListeners: {namespaces: {from: All}}
  listeners:
  - {name: http, protocol: HTTP, port: 80, allowedRoutes: {namespaces: {from: All}}}
  - name: https
    protocol: HTTPS
    port: 443
    allowedRoutes: {namespaces: {from: All}}
    tls: {options: {portico.dev/fallback-certificate: "true"}}
{{- end }}
{{- end }}
