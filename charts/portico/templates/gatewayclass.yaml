{{- if .Values.gatewayClass.create }}
{{- $version := (.Files.Get "crds/gatewayparameters.yaml" | fromYaml).spec.versions | first }}
{{- $schema := $version.schema.openAPIV3Schema.properties.spec }}
{{- include "portico.checkFields" (list .Values.gatewayClass.parameters $schema "gatewayClass.parameters") }}
{{- /* A shared fleet is deleted with its class, and `helm uninstall` must stop no traffic. */}}
{{- $keep := ((.Values.gatewayClass.parameters | default dict).deployment).shared }}
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: {{ .Values.gatewayClass.name | quote }}
  labels:
    {{- include "portico.labels" . | nindent 4 }}
  {{- if $keep }}
  annotations: {helm.sh/resource-policy: keep}
  {{- end }}
spec:
  controllerName: portico.dev/gateway
  {{- if .Values.gatewayClass.parameters }}
  parametersRef: {group: portico.dev, kind: GatewayParameters, name: portico, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: portico.dev/v1alpha1
kind: GatewayParameters
metadata:
  {{- include "portico.metadata" . | nindent 2 }}
  {{- if $keep }}
  annotations: {helm.sh/resource-policy: keep}
  {{- end }}
spec: {{ toJson .Values.gatewayClass.parameters }}
  {{- end }}
{{- end }}
