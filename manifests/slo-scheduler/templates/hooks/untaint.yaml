{{- /* Runs after an uninstall, when no extender can add a taint, an annotation or a placeholder again. It brings
rights of its own for that moment. */}}
{{- $events := "post-delete" }}
{{- if not .Values.bypass }}
{{- $name := print (include "slo-scheduler.name" .) "-untaint" }}
{{- $clusterName := print (include "slo-scheduler.clusterName" .) ".untaint" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "slo-scheduler.hookMetadata" (list . "untaint" $events -10) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  {{- include "slo-scheduler.hookMetadata" (list . "untaint" $events -10) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  # For the pods that a surge has released.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}
  {{- include "slo-scheduler.hookMetadata" (list . "untaint" $events -5) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "slo-scheduler.hookMetadata" (list . "untaint" $events -10) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "slo-scheduler.hookMetadata" (list . "untaint" $events -5) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "slo-scheduler.hookMetadata" (list . "untaint" $events 0) | nindent 2 }}
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 280
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels: {{- include "slo-scheduler.labelsOf" (list . "untaint") | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "slo-scheduler.podSpec" . | nindent 6 }}
      containers:
        - name: untaint
          image: {{ include "slo-scheduler.extenderImage" . }}
          command: [slo-extender]
          args: [untaint, "--scheduler-name={{ .Values.schedulerName }}", "--namespace={{ .Release.Namespace }}"]
          {{- include "slo-scheduler.hookResources" . | nindent 10 }}
          {{- include "slo-scheduler.containerSecurity" . | nindent 10 }}
{{- end }}
