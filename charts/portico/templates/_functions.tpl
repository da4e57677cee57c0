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

{{- define "portico.restrictedStep" -}}
resources: {{ toJson .Values.functions.builds.resources }}
securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
{{- end }}

{{- define "portico.ownStep" -}}
image: {{ include "portico.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "portico.restrictedStep" . }}
{{- end }}

{{- define "portico.credentialsStep" -}}
name: portico-credentials
{{ include "portico.ownStep" . }}
args: [build, credentials, /written/.dockerconfigjson, /credentials/.dockerconfigjson]
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
- {name: written-credentials, mountPath: /written, readOnly: true}
- {name: registry-credentials, mountPath: /credentials}
{{- end }}

{{/* What both pods of a build from plain source begin with. The user is nobody, since ssh needs one that has a name. */}}
{{- define "portico.sourcePod" -}}
securityContext: {runAsNonRoot: true, runAsUser: 65534, runAsGroup: 65534, seccompProfile: {type: RuntimeDefault}}
imagePullSecrets: {{ toJson (.Values.functions.sourceBuilds.imagePullSecrets | default list) }}
volumes:
- {name: workspace, emptyDir: {}}
- {name: plan, emptyDir: {}}
- {name: installed, emptyDir: {}}
- {name: clone-scratch, emptyDir: {}}
- {name: install-scratch, emptyDir: {}}
- {name: push-scratch, emptyDir: {}}
initContainers:
- name: clone
  image: {{ quote .Values.functions.builds.gitImage }}
  command: [sh, -c, {{ .Files.Get "files/clone.sh" | toJson }}]
  env: {{ toJson (.Values.functions.sourceBuilds.env | default list) }}
  {{- include "portico.restrictedStep" . | nindent 2 }}
  volumeMounts:
  - {name: workspace, mountPath: /workspace}
  - {name: git-credentials, mountPath: /credentials, readOnly: true}
  - {name: clone-scratch, mountPath: /tmp}
{{- end }}

{{- define "portico.detection" -}}
{{ include "portico.sourcePod" . }}
containers:
- name: detect
  {{- include "portico.ownStep" . | nindent 2 }}
  args: [build, detect]
  volumeMounts: [{name: workspace, mountPath: /workspace, readOnly: true}]
{{- end }}

{{/* Only the step "install" runs the author's code, and it sees no credentials. */}}
{{- define "portico.sourceBuild" -}}
{{- $root := .root -}}
{{- $script := $root.Files.Get "files/install.sh" -}}
{{- $env := $root.Values.functions.sourceBuilds.env | default list -}}
{{- $installer := list .images.buildImage $script $env | toJson | sha256sum -}}
{{- $env = append $env (dict "name" "RUNTIME" "value" .runtime) -}}
{{- $own := append $env (dict "name" "BASE_IMAGE" "value" .images.baseImage) -}}
{{- $own = append $own (dict "name" "INSTALLER" "value" $installer) -}}
{{- $own = append $own (dict "name" "INSECURE_REGISTRIES" "value" (join " " $root.Values.functions.builds.insecureRegistries)) -}}
{{ include "portico.sourcePod" $root }}
- name: plan
  {{- include "portico.ownStep" $root | nindent 2 }}
  args: [build, plan]
  env: {{ toJson $own }}
  volumeMounts:
  - {name: workspace, mountPath: /workspace, readOnly: true}
  - {name: registry-credentials, mountPath: /credentials, readOnly: true}
  - {name: plan, mountPath: /plan}
- name: install
  image: {{ quote .images.buildImage }}
  command: [sh, -c, {{ toJson $script }}]
  env: {{ toJson $env }}
  {{- include "portico.restrictedStep" $root | nindent 2 }}
  volumeMounts:
  - {name: workspace, mountPath: /workspace}
  - {name: plan, mountPath: /plan, readOnly: true}
  - {name: installed, mountPath: /opt/function}
  - {name: install-scratch, mountPath: /tmp}
containers:
- name: push
  {{- include "portico.ownStep" $root | nindent 2 }}
  args: [build, push]
  env: {{ toJson $own }}
  volumeMounts:
  - {name: workspace, mountPath: /workspace, readOnly: true}
  - {name: registry-credentials, mountPath: /credentials, readOnly: true}
  - {name: plan, mountPath: /plan, readOnly: true}
  - {name: installed, mountPath: /opt/function, readOnly: true}
  - {name: push-scratch, mountPath: /tmp}
{{- end }}

{{- define "portico.consumer" -}}
{{- $triggers := .Values.functions.triggers | default dict -}}
metadata:
  labels: {app.kubernetes.io/name: portico-consumer, portico.dev/mesh: disabled}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  imagePullSecrets: {{ toJson ($triggers.imagePullSecrets | default list) }}
  containers:
  - name: consumer
    image: {{ include "portico.image" . | quote }}
    imagePullPolicy: {{ .Values.image.pullPolicy }}
    args: [consume]
    ports: [{name: admin, containerPort: 19100}]
    livenessProbe: {httpGet: {path: /healthz, port: admin}, timeoutSeconds: 3, failureThreshold: 6}
    readinessProbe: {httpGet: {path: /healthz, port: admin}, timeoutSeconds: 3}
    resources: {{ toJson ($triggers.resources | default dict) }}
    securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
    terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "portico.functions" -}}
{{- $options := dict -}}
{{- if (.Values.functions.triggers).enabled }}
{{- $_ := set $options "consumer" (include "portico.consumer" . | fromYaml) }}
{{- end }}
{{- if (.Values.functions.sourceBuilds).enabled }}
{{- $runtimes := dict }}
{{- range $runtime, $images := .Values.functions.sourceBuilds.runtimes }}
{{- if $images }}
{{- $pod := include "portico.sourceBuild" (dict "root" $ "runtime" $runtime "images" $images) | fromYaml }}
{{- $_ := set $runtimes $runtime (dict "spec" $pod) }}
{{- end }}
{{- end }}
{{- $detection := dict "spec" (include "portico.detection" . | fromYaml) }}
{{- $_ := set $options "sourceBuilds" (dict "detection" $detection "runtimes" $runtimes) }}
{{- end }}
{{- with .Values.functions.defaultGateway }}
{{- $_ := set $options "defaultGateway" . }}
{{- end }}
{{- if .Values.functions.builds.enabled }}
{{- $strategies := dict "dockerfile" (include "portico.dockerfileStrategy" . | fromYaml) }}
{{- range $name, $template := .Values.functions.builds.strategies }}
{{- $_ := set $strategies $name $template }}
{{- end }}
{{- $_ := set $options "strategies" $strategies }}
{{- $_ := set $options "credentialsStep" (include "portico.credentialsStep" . | fromYaml) }}
{{- end }}
{{- toJson $options }}
{{- end }}
