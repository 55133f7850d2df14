{{- /* In bypass nothing would take the hot-node taints off, refuse the placeholders, or put released pods back.
The untaint hook needs the extender's image, so kubectl does the work. This Job is no hook: if it cannot run, the
upgrade must still succeed. */}}
{{- $taint := include "slo-scheduler.hotTaint" . }}
{{- $placeholder := "slo-extender.io/placeholder" }}
{{- $nodes := list }}
{{- $hasPlaceholders := false }}
{{- $released := list }}
{{- if .Values.bypass }}
{{- range $node := (lookup "v1" "Node" "" "").items }}
{{- range $node.spec.taints }}
{{- if and (eq .key $taint) (eq (.value | default "") $.Values.schedulerName) }}
{{- $nodes = append $nodes $node.metadata.name }}
{{- end }}
{{- end }}
{{- end }}
{{- $status := lookup "v1" "ConfigMap" .Release.Namespace (print (include "slo-scheduler.policyConfigMap" .) "-status") }}
{{- range ($status.data).released | default "[]" | fromJsonArray }}
{{- $pod := (lookup "v1" "Pod" (first .) (last .)).metadata | default dict }}
{{- $from := get ($pod.annotations | default dict) "slo-extender.io/released-from" }}
{{- /* Without its ReplicaSet it keeps its label, so that doctor and untaint find it. */}}
{{- if and $from (not $pod.deletionTimestamp) (lookup "apps/v1" "ReplicaSet" $pod.namespace $from) }}
{{- $released = append $released $pod }}
{{- end }}
{{- end }}
{{- $hasPlaceholders = include "slo-scheduler.createdPlaceholders" . }}
{{- range (lookup "v1" "Pod" .Release.Namespace "").items }}
{{- if hasKey (.metadata.labels | default dict) $placeholder }}{{ $hasPlaceholders = true }}{{ end }}
{{- end }}
{{- end }}

{{- /* Each container's name and arguments, and each kind of role with its rules. */}}
{{- $containers := dict }}
{{- $roles := dict }}
{{- if $nodes }}
{{- $_ := set $containers "untaint" (concat (list "taint" "nodes") $nodes (list (print $taint ":NoSchedule-"))) }}
{{- $_ = set $roles "ClusterRole" (list (dict "resources" (list "nodes") "resourceNames" $nodes "verbs" (list "get" "patch"))) }}
{{- end }}
{{- range $number, $pod := $released }}
{{- $hash := get ($pod.annotations | default dict) "slo-extender.io/released-from" | splitList "-" | last }}
{{- $owners := list }}
{{- range $pod.ownerReferences }}{{ if eq .kind "Deployment" }}{{ $owners = append $owners (dict "$patch" "delete" "uid" .uid) }}{{ end }}{{ end }}
{{- $labels := dict "pod-template-hash" $hash "slo-extender.io/released" nil }}
{{- $annotations := dict "slo-extender.io/released-from" nil "slo-extender.io/released-at" nil }}
{{- $patch := dict "metadata" (dict "labels" $labels "annotations" $annotations "ownerReferences" $owners) }}
{{- $_ := set $containers (print "put-back-" $number) (list "patch" "pod" $pod.name (print "--namespace=" $pod.namespace) (print "--patch=" (toJson $patch))) }}
{{- $rule := dict "resources" (list "pods") "resourceNames" (list $pod.name) "verbs" (list "get" "patch") }}
{{- $_ = set $roles "ClusterRole" (append ($roles.ClusterRole | default list) $rule) }}
{{- end }}
{{- if $hasPlaceholders }}
{{- $ours := print "--field-selector=spec.schedulerName=" .Values.schedulerName }}
{{- $args := list "delete" "pods" (print "--namespace=" .Release.Namespace) (print "--selector=" $placeholder) $ours "--wait=false" }}
{{- $_ := set $containers "placeholders" $args }}
{{- $_ = set $roles "Role" (list (dict "resources" (list "pods") "verbs" (list "list" "delete"))) }}
{{- end }}

{{- if $containers }}
{{- $name := print (include "slo-scheduler.name" .) "-bypass" }}
{{- $labels := include "slo-scheduler.labelsOf" (list . "untaint") | fromYaml }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels }}
{{- $clusterMetadata := dict "name" (print (include "slo-scheduler.clusterName" .) ".bypass") "labels" $labels }}
{{- $repository := regexReplaceAll "[^/]+$" .Values.scheduler.image.repository "kubectl" }}
{{- $image := dict "registry" .Values.scheduler.image.registry "repository" $repository "tag" .Values.scheduler.image.tag }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $metadata | nindent 2 }}
{{- range $kind, $rules := $roles }}
{{- $role := eq $kind "Role" | ternary $metadata $clusterMetadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $role | nindent 2 }}
rules:
  {{- range $rules }}
  - {{ set . "apiGroups" (list "") | toJson }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $role | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $role.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
# A Job's pod cannot be changed, so each revision has its own.
metadata: {{- merge (dict "name" (print $name "-" .Release.Revision)) $metadata | toYaml | nindent 2 }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "slo-scheduler.podSpec" . | nindent 6 }}
      containers:
        {{- range $container, $args := $containers }}
        - name: {{ $container }}
          image: {{ include "slo-scheduler.image" (list $ $image (include "slo-scheduler.clusterTag" $)) }}
          command: [kubectl]
          args: {{ toJson $args }}
          {{- include "slo-scheduler.hookResources" $ | nindent 10 }}
          {{- include "slo-scheduler.containerSecurity" $ | nindent 10 }}
        {{- end }}
{{- end }}
