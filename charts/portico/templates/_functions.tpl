{{/* The step that builds never sees the Git credentials. */}}
{{- define "portico.dockerfileStrategy" -}}
{{- $builds := .Values.functions.builds -}}
spec:
  initContainers:
  - name: clone
    image: {{ quote $builds.gitImage }}
    command: [sh, -c, {{ .Files.Get "files/clone.sh" | toJson }}]
    resources: {{ toJson $builds.resources }}
    securityContext: {runAsUser: 0, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
    volumeMounts:
    - {name: workspace, mountPath: /workspace}
    - {name: git-credentials, mountPath: /credentials, readOnly: true}
  containers:
  - name: build
    image: {{ quote $builds.buildahImage }}
    command: [sh, -c, {{ .Files.Get "files/build.sh" | toJson }}]
    env: [{name: INSECURE_REGISTRIES, value: {{ join " " $builds.insecureRegistries | quote }}}]
    resources: {{ toJson $builds.resources }}
    securityContext: {runAsUser: 0, capabilities: {add: [SYS_ADMIN]}, appArmorProfile: {type: Unconfined}}
    volumeMounts:
    - {name: workspace, mountPath: /workspace}
    - {name: registry-credentials, mountPath: /credentials, readOnly: true}
    - {name: storage, mountPath: /var/lib/containers}
  volumes:
  - {name: workspace, emptyDir: {}}
  - {name: storage, emptyDir: {}}
{{- end }}

{{- define "portico.functions" -}}
{{- $options := dict -}}
{{- with .Values.functions.defaultGateway }}
{{- $_ := set $options "defaultGateway" . }}
{{- end }}
{{- if .Values.functions.builds.enabled }}
{{- $strategies := dict "dockerfile" (include "portico.dockerfileStrategy" . | fromYaml) }}
{{- range $name, $template := .Values.functions.builds.strategies }}
{{- $_ := set $strategies $name $template }}
{{- end }}
{{- $_ := set $options "strategies" $strategies }}
{{- end }}
{{- toJson $options }}
{{- end }}
