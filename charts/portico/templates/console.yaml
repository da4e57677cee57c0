{{- define "portico.consoleSelector" -}}
app.kubernetes.io/name: portico-console
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "portico.consoleMetadata" -}}
name: portico-console
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "portico.consoleSelector" . | nindent 2 }}
{{- end }}

{{- if (.Values.console).enabled }}
{{- $route := .Values.console.route | default dict }}
{{- $isRouted := or $route.hostname $route.parentRef $route.login }}
{{- if $isRouted }}
{{- $login := $route.login | default dict }}
{{- if not (and $route.hostname ($route.parentRef).name) }}
{{- fail "console.route needs a hostname and a parentRef with a name" }}
{{- end }}
{{- if not (or $login.oidc $login.forwardAuth $login.basicAuth $login.jwt $login.apiKey) }}
{{- fail "console.route.login needs oidc, forwardAuth, basicAuth, jwt or apiKey, because the console has no login of its own" }}
{{- end }}
{{- $crd := .Files.Get "crds/filterpolicies.yaml" | fromYaml }}
{{- $schema := (index $crd.spec.versions 0).schema.openAPIV3Schema.properties.spec }}
{{- include "portico.checkFields" (list $login $schema "console.route.login") }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "portico.consoleMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "portico.consoleSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "portico.consoleSelector" . | nindent 8 }}
        portico.dev/mesh: disabled
    spec:
      serviceAccountName: portico-console
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        {{- if not (include "portico.hasAssignedUsers" .) }}
        runAsUser: 65532
        runAsGroup: 65532
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: console
        image: {{ include "portico.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        {{- if $isRouted }}
        args: [ui, "--listen=[::]:8090", {{ printf "--host=%s" $route.hostname | quote }}]
        readinessProbe:
          httpGet: {path: /healthz, port: console}
          periodSeconds: 2
        {{- else }}
        # It listens on the pod's loopback address, which a port-forward reaches and no other pod does.
        args: [ui]
        {{- end }}
        ports:
        - {name: console, containerPort: 8090}
        resources: {{ toJson (.Values.console.resources | default dict) }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.controller.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.controller.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "portico.consoleMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: portico-console
rules:
# Only metadata is watched, and only what a Gateway or policy refers to is read. RBAC cannot say that.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch]
{{- $roles := list "portico-console" "portico-view" }}
{{- if .Values.console.tail }}
{{- $roles = append $roles "portico-tail" }}
{{- end }}
{{- range $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: portico-console:{{ . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ . }}}
subjects: [{kind: ServiceAccount, name: portico-console, namespace: {{ $.Release.Namespace | quote }}}]
{{- end }}
{{- if $isRouted }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "portico.consoleMetadata" . | nindent 2 }}
spec:
  selector:
    {{- include "portico.consoleSelector" . | nindent 4 }}
  ports:
  - {name: http, port: 80, targetPort: console}
---
apiVersion: portico.dev/v1alpha1
kind: FilterPolicy
metadata:
  {{- include "portico.consoleMetadata" . | nindent 2 }}
spec: {{ merge (dict "targetRefs" (list (dict "group" "gateway.networking.k8s.io" "kind" "HTTPRoute" "name" "portico-console"))) $route.login | toJson }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "portico.consoleMetadata" . | nindent 2 }}
spec:
  parentRefs: [{{ toJson $route.parentRef }}]
  hostnames: [{{ quote $route.hostname }}]
  rules:
  # Through this filter, the route answers 500 while its policy is missing, and on a Gateway of another implementation.
  - filters: [{type: ExtensionRef, extensionRef: {group: portico.dev, kind: FilterPolicy, name: portico-console}}]
    backendRefs: [{name: portico-console, port: 80}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "portico.consoleMetadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "portico.consoleSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: console}]
    {{- if $route.from }}
    from: {{ toJson $route.from }}
    {{- else }}
    from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: {{ $route.parentRef.namespace | default .Release.Namespace | quote }}}
      podSelector:
        matchExpressions: [{key: portico.dev/proxy, operator: Exists}]
    {{- end }}
{{- end }}
{{- end }}
