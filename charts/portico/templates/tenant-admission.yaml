{{- if and .Values.tenants.enabled .Values.tenants.admission.enabled }}
{{- $trusted := printf "^(%s)$" (join "|" .Values.tenants.trustedNamespaces | replace "*" ".*") }}
{{- $prefix := .Values.tenants.admission.namespacePrefix }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: portico-tenant-hostnames
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [gateway.networking.k8s.io]
      apiVersions: ["*"]
      resources: [gateways, listenersets, httproutes, grpcroutes, tlsroutes]
      operations: &writes [CREATE, UPDATE]
    - {apiGroups: [portico.dev], apiVersions: ["*"], resources: [tenantgateways], operations: *writes}
    - {apiGroups: [networking.k8s.io], apiVersions: ["*"], resources: [ingresses], operations: *writes}
  matchConditions:
  - name: untrusted
    expression: {{ printf "!request.namespace.matches(%q)" $trusted | quote }}
  # What was admitted can still lose its finalizers after its domain is taken away.
  - name: changed
    expression: oldObject == null || object.spec != oldObject.spec
  variables:
  - name: apex
    expression: namespaceObject.metadata.?labels[?'portico.dev/apex'].orValue('').lowerAscii()
  - name: isHeld
    expression: {{ printf "namespaceObject.metadata.?labels[?'portico.dev/apex'].hasValue() || request.namespace.startsWith(%q)" $prefix | quote }}
  - name: kind
    expression: request.kind.kind
  # A route that has only Services as parents takes no hostname.
  - name: isMeshRoute
    expression: >-
      has(object.spec.parentRefs) && size(object.spec.parentRefs) > 0
      && object.spec.parentRefs.all(p, p.group == '' && p.kind == 'Service')
      && object.spec.?useDefaultGateways.orValue('None') == 'None'
  - name: hostnames
    expression: >-
      variables.kind == 'TenantGateway' ? [object.spec.apex]
      : variables.kind == 'Ingress' ? object.spec.?rules.orValue([]).map(r, r.?host.orValue(''))
      : has(object.spec.listeners) ? object.spec.listeners.filter(l, has(l.hostname)).map(l, l.hostname)
      : variables.isMeshRoute ? [] : object.spec.?hostnames.orValue([''])
  - name: outside
    expression: >-
      variables.hostnames.filter(h,
        !(variables.apex != '' && (h.lowerAscii() == variables.apex || h.lowerAscii().endsWith('.' + variables.apex)))
        && !(variables.kind.endsWith('Route') && h.endsWith('.' + request.namespace + '.svc.{{ .Values.clusterDomain }}'))
        {{- with .Values.tenants.admission.rootDomain }}
        && !(variables.kind == 'Ingress' && h != '' && !h.startsWith('*') && h != {{ quote . }} && !h.endsWith('.' + {{ quote . }}))
        {{- end }})
  validations:
  - expression: "!variables.isHeld || size(variables.outside) == 0"
    messageExpression: >-
      'hostnames must be at or below the portico.dev/apex of the namespace, which is "' + variables.apex + '"'
  - expression: >-
      !variables.isHeld || !variables.kind.endsWith('Route') || variables.isMeshRoute || size(variables.hostnames) > 0
    message: a tenant's route must list its hostnames
  - expression: "!variables.isHeld || variables.kind != 'Ingress' || !has(object.spec.defaultBackend)"
    message: a tenant's Ingress cannot have a default backend
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: portico-tenant-hostnames
spec:
  policyName: portico-tenant-hostnames
  validationActions: [Deny]
  {{- if not $prefix }}
  matchResources:
    namespaceSelector:
      matchExpressions: [{key: portico.dev/apex, operator: Exists}]
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: portico-tenant-labels
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [namespaces, namespaces/status, namespaces/finalize], operations: [CREATE, UPDATE]}
  variables:
  - name: changed
    expression: >-
      ['portico.dev/apex', 'portico.dev/gateway'].filter(key,
        object.metadata.?labels[?key].orValue('-') != (oldObject == null ? '-' : oldObject.metadata.?labels[?key].orValue('-')))
  - name: user
    expression: request.userInfo.username.split(':')
  validations:
  - expression: >-
      size(variables.changed) == 0
      || (variables.changed == ['portico.dev/gateway'] && request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:portico')
      || (request.userInfo.username.startsWith('system:serviceaccount:')
        && (variables.user[2] == 'kube-system' || variables.user[2].matches({{ quote $trusted }})))
      || authorizer.group('portico.dev').resource('tenantgateways').check('delegate').allowed()
    message: only a caller who may "delegate" tenantgateways can change the labels portico.dev/apex and portico.dev/gateway
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: portico-tenant-labels
spec:
  policyName: portico-tenant-labels
  validationActions: [Deny]
{{- end }}
