{{- $name := include "slo-scheduler.name" . }}
{{- $clusterName := include "slo-scheduler.clusterName" . }}
{{- $policy := include "slo-scheduler.policyConfigMap" . }}
{{- $rights := include "slo-scheduler.rights" . | fromYaml }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  labels: {{- include "slo-scheduler.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list, watch]
  # To compare each zone cap with the replicas that an HPA may reach.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  # To find the node autoscalers, and the nodes that Karpenter wants to replace.
  - apiGroups: [karpenter.sh]
    resources: [nodepools, nodeclaims]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [get, list, watch]
  # Read only once the rebalancer is on, or is asked for a plan.
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  # To wake a refused pod, and for a surge. The admission policy allows no other change.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [pods/binding, events]
    verbs: [create]
  - apiGroups: [metrics.k8s.io]
    resources: [nodes, pods]
    verbs: [list]
  {{- if not .Values.bypass }}
  # Confined by the admission policy. It outlasts any option, so that what the option left can be removed.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
  {{- if .Values.webhook.enabled }}
  {{- range $route, $kind := dict "evictions" "validating" "pods" "mutating" }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [{{ $kind }}webhookconfigurations]
    resourceNames: [{{ $clusterName }}.{{ $route }}]
    verbs: [get, list, watch, patch]
  {{- end }}
  {{- end }}
  {{- end }}
  {{- if $rights.evictPods }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  {{- end }}
  {{- if $rights.watchSloth }}
  - apiGroups: [sloth.slok.dev]
    resources: [prometheusservicelevels]
    verbs: [get, list, watch]
  {{- end }}
  {{- if $rights.watchPyrra }}
  - apiGroups: [pyrra.dev]
    resources: [servicelevelobjectives]
    verbs: [get, list, watch]
  {{- end }}
{{- /* The two built-in roles follow what the cluster's version of kube-scheduler needs. */}}
{{- range $suffix, $role := dict "extender" $clusterName "scheduler" "system:kube-scheduler" "volumes" "system:volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}.{{ $suffix }}
  labels: {{- include "slo-scheduler.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects: {{- toYaml $subjects | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "slo-scheduler.metadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch, update]
  # The leader's extender renews this one while it can place pods.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}-extender]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ quote $policy }}]
    verbs: [get, list, watch]
  # The extender's state. It creates these itself, so that no upgrade or rollback resets them.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      - {{ $policy }}-status
      - {{ $policy }}-report
      - {{ $policy }}-report-days
      {{- range until 8 }}
      - {{ $policy }}-profiles-{{ . }}
      {{- end }}
    verbs: [get, list, watch, update, patch]
  # RBAC cannot limit create to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  {{- if and .Values.webhook.enabled (not .Values.webhook.certManager.enabled) (not .Values.bypass) }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "slo-scheduler.webhookSecret" . }}]
    verbs: [get, list, watch, patch]
  {{- end }}
  {{- if not .Values.bypass }}
  # Placeholders. The admission policy allows no other pod.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, create, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "slo-scheduler.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{- toYaml $subjects | nindent 2 }}
---
# kube-scheduler reads the cluster's client CA to guard its own port.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $clusterName }}
  namespace: kube-system
  labels: {{- include "slo-scheduler.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: {{- toYaml $subjects | nindent 2 }}
