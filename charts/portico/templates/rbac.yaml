apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "portico.metadata" . | nindent 2 }}
  {{- with .Values.controller.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "portico.clusterMetadata" . | nindent 2 }}
rules:
# What is translated.
{{- $reported := list "gatewayclasses" "gateways" "listenersets" "httproutes" "grpcroutes" "tlsroutes" "tcproutes" "udproutes" "backendtlspolicies" }}
{{- $experimental := list "xmeshes" "xbackends" "xbackendtrafficpolicies" "xtelemetrypolicies" }}
- apiGroups: [gateway.networking.k8s.io]
  resources: [referencegrants{{ range $reported }}, {{ . }}{{ end }}]
  verbs: [get, list, watch]
- apiGroups: [gateway.networking.x-k8s.io]
  resources: [{{ join ", " $experimental }}]
  verbs: [list, watch]
- apiGroups: [certificates.k8s.io]
  resources: [clustertrustbundles]
  verbs: [list, watch]
- apiGroups: [portico.dev]
  resources: [gatewayparameters, gatewaypolicies, backendpolicies, filterpolicies, tenantgateways, tails]
  verbs: [list, watch]
- apiGroups: [portico.dev]
  resources: [gatewayparameters]
  verbs: [get]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
{{- if (.Values.ingress).enabled }}
- apiGroups: [networking.k8s.io]
  resources: [ingresses, ingressclasses]
  verbs: [list, watch]
- apiGroups: [networking.k8s.io]
  resources: [ingresses/status]
  verbs: [patch]
{{- end }}
# Only metadata is watched, and only what a Gateway or policy refers to is read. RBAC cannot say that.
- apiGroups: [""]
  resources: [secrets, configmaps]
  verbs: [get, list, watch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
  {{- range append $reported "referencegrants" }}
  - {{ . }}.gateway.networking.k8s.io
  {{- end }}
  {{- range $experimental }}
  - {{ . }}.gateway.networking.x-k8s.io
  {{- end }}
  - gatewayparameters.portico.dev
  - gatewaypolicies.portico.dev
  - backendpolicies.portico.dev
  - filterpolicies.portico.dev
  - tenantgateways.portico.dev
  - functions.portico.dev
  - builders.portico.dev
  - servings.portico.dev
  - functiongateways.portico.dev
  - tails.portico.dev
  - certificates.cert-manager.io
  - components.dapr.io
  verbs: [list, watch]
# What is reported.
- apiGroups: [gateway.networking.k8s.io]
  resources:
  {{- range $reported }}
  - {{ . }}/status
  {{- end }}
  verbs: [patch]
- apiGroups: [portico.dev]
  resources: [gatewaypolicies/status, backendpolicies/status, filterpolicies/status]
  verbs: [patch]
- apiGroups: [gateway.networking.x-k8s.io]
  resources:
  {{- range $experimental }}
  - {{ . }}/status
  {{- end }}
  verbs: [patch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
# What is made for each Gateway.
- apiGroups: [""]
  resources: [serviceaccounts, services]
  verbs: &owned [get, list, watch, create, patch, delete]
- apiGroups: [apps]
  resources: [deployments, daemonsets]
  verbs: *owned
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: *owned
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: *owned
# Why proxies do not start, the addresses of their nodes, and which pods are in the mesh.
- apiGroups: [""]
  resources: [pods, nodes]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [list]
# What a BackendPolicy scales.
- apiGroups: [apps]
  resources: [deployments/scale]
  verbs: [get, patch]
# How proxies are recognised.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
{{- if .Values.tenants.enabled }}
- apiGroups: [portico.dev]
  resources: [tenantgateways, tenantgateways/status]
  verbs: [patch, update]
- apiGroups: [gateway.networking.k8s.io]
  resources: [gateways, httproutes]
  verbs: *owned
- apiGroups: [portico.dev]
  resources: [filterpolicies]
  verbs: *owned
- apiGroups: [cert-manager.io]
  resources: [certificates]
  verbs: *owned
- apiGroups: [""]
  resources: [namespaces]
  verbs: [patch]
{{- end }}
{{- if include "portico.usesAcme" . }}
- apiGroups: [""]
  resources: [secrets]
  verbs: *owned
{{- end }}
{{- if .Values.functions.enabled }}
- apiGroups: [portico.dev]
  resources: [functions, functiongateways]
  verbs: [list, watch, patch]
- apiGroups: [portico.dev]
  resources: [functions/status, functiongateways/status, builders/status, servings/status]
  verbs: [update]
- apiGroups: [portico.dev]
  resources: [builders, servings, backendpolicies]
  verbs: *owned
- apiGroups: [gateway.networking.k8s.io]
  resources: [gateways, httproutes]
  verbs: *owned
- apiGroups: [dapr.io]
  resources: [components]
  verbs: *owned
- apiGroups: [batch]
  resources: [jobs]
  verbs: *owned
{{- end }}
{{- if .Values.mesh.enabled }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [portico]
  verbs: [list, watch, patch]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "portico.clusterMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: portico}
subjects: [{kind: ServiceAccount, name: portico, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "portico.metadata" . | nindent 2 }}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [portico]
  verbs: [get, update]
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [portico-ca, portico-mesh-ca]
  verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "portico.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: portico}
subjects: [{kind: ServiceAccount, name: portico, namespace: {{ .Release.Namespace | quote }}}]
