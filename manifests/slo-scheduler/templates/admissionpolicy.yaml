{{- /* RBAC cannot say which part of an object may be patched, or what kind of pod may be created. */}}
{{- define "slo-scheduler.admissionPolicy" }}
{{- $name := print (include "slo-scheduler.clusterName" .root) "." .name }}
{{- $user := printf "system:serviceaccount:%s:%s" .root.Release.Namespace (include "slo-scheduler.name" .root) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "slo-scheduler.labels" .root | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "slo-scheduler.labels" .root | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [{{ .resources }}], operations: [{{ .operation }}]}
    {{- if .inOwnNamespace }}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .root.Release.Namespace }}}
    {{- end }}
  matchConditions:
    - {name: extender, expression: {{ printf "request.userInfo.username == '%s'" $user | quote }}}
  validations:
{{- end }}

{{- /* Holds if `.field` differs only in keys that meet `.isOurs`. */}}
{{- define "slo-scheduler.changesOnly" }}
{{- $new := printf "object.metadata.?%s.orValue({})" .field }}
{{- $old := printf "oldObject.metadata.?%s.orValue({})" .field -}}
{{ $new }}.all(key, {{ .isOurs }} ||
  (key in {{ $old }} && oldObject.metadata.{{ .field }}[key] == object.metadata.{{ .field }}[key])) &&
{{ $old }}.all(key, {{ .isOurs }} || key in {{ $new }})
{{- end }}

{{- $ours := "key.startsWith('slo-extender.io/')" }}
{{- $keeps := list "cluster-autoscaler.kubernetes.io/scale-down-disabled" "karpenter.sh/do-not-disrupt" }}
{{- include "slo-scheduler.admissionPolicy" (dict "root" . "name" "nodes" "resources" "nodes" "operation" "UPDATE") }}
    {{- range $field, $isOurs := dict "labels" $ours "annotations" (print $ours " || key in " (toJson $keeps)) }}
    - message: slo-extender may change only its own {{ $field }} on a node.
      expression: >-
        {{- include "slo-scheduler.changesOnly" (dict "field" $field "isOurs" $isOurs) | nindent 8 }}
    {{- end }}
    - message: slo-extender may change only its own taint on a node.
      expression: >-
        object.spec.?taints.orValue([]).filter(each, each.key != '{{ include "slo-scheduler.hotTaint" . }}') ==
        oldObject.spec.?taints.orValue([]).filter(each, each.key != '{{ include "slo-scheduler.hotTaint" . }}')
    - message: slo-extender may change only its own labels, annotations and taint on a node.
      expression: >-
        {{- range list "spec.?unschedulable" "spec.?podCIDRs" "spec.?providerID" "spec.?configSource" "metadata.?finalizers" }}
        object.{{ . }} == oldObject.{{ . }} &&
        {{- end }}
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences

{{- $isSurge := "[object, oldObject].exists(each, 'slo-extender.io/released' in each.metadata.?labels.orValue({}))" }}
{{- $annotations := list "woken-at" "first-refused-at" "released-from" "released-at" }}
{{- $mayChange := dict "annotations" (printf "key in %s.map(name, 'slo-extender.io/' + name)" (toJson $annotations)) }}
{{- $_ := set $mayChange "labels" (print "key == 'slo-extender.io/released' || (key == 'pod-template-hash' && " $isSurge ")") }}
{{- include "slo-scheduler.admissionPolicy" (dict "root" . "name" "pods" "resources" "pods" "operation" "UPDATE") }}
    {{- range $field, $isOurs := $mayChange }}
    - message: slo-extender may change only the {{ $field }} of a pod that waking and a surge need.
      expression: >-
        {{- include "slo-scheduler.changesOnly" (dict "field" $field "isOurs" $isOurs) | nindent 8 }}
    {{- end }}
    - message: slo-extender may change only the owner of a pod that a surge needs.
      expression: >-
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences || ({{ $isSurge }} &&
        object.metadata.?ownerReferences.orValue([]).filter(each, each.kind != 'Deployment' || each.?controller.orValue(false)) ==
        oldObject.metadata.?ownerReferences.orValue([]).filter(each, each.kind != 'Deployment' || each.?controller.orValue(false)))
    - message: slo-extender may change only a pod's labels, annotations and owner.
      expression: object.spec == oldObject.spec && object.metadata.?finalizers == oldObject.metadata.?finalizers

{{- /* A mutating webhook may point the image at a mirror, and add an init container. */}}
{{- include "slo-scheduler.admissionPolicy" (dict "root" . "name" "placeholders" "resources" "pods" "operation" "CREATE") }}
    - message: slo-extender may create only placeholder pods.
      expression: >-
        object.metadata.name.startsWith('slo-placeholder-') &&
        'slo-extender.io/placeholder' in object.metadata.?labels.orValue({}) &&
        object.spec.schedulerName == '{{ .Values.schedulerName }}' && !has(object.spec.nodeName) &&
        object.spec.?serviceAccountName.orValue('default') == 'default' &&
        !object.spec.?automountServiceAccountToken.orValue(true) &&
        object.spec.containers.size() == 1 &&
        object.spec.containers.all(each, each.name == 'placeholder' && !has(each.command) && !has(each.args) &&
          each.image.contains('{{ include "slo-scheduler.extenderImage" . | trimAll "\"" | base | splitList "@" | first | splitList ":" | first }}')) &&
        !(object.spec.containers + object.spec.?initContainers.orValue([])).exists(each,
          each.?securityContext.?privileged.orValue(false)) &&
        !object.spec.?hostPID.orValue(false) && !object.spec.?hostNetwork.orValue(false) &&
        !object.spec.?volumes.orValue([]).exists(each, has(each.hostPath) || has(each.secret))

{{- include "slo-scheduler.admissionPolicy" (dict "root" . "name" "bindings" "resources" "bindings, pods/binding" "operation" "CREATE" "inOwnNamespace" true) }}
    - message: A placeholder never runs, so it may not be bound.
      expression: "!object.metadata.name.startsWith('slo-placeholder-')"
