{{- if .Values.webhook.enabled }}
{{- $name := include "slo-scheduler.name" . }}
{{- $secret := include "slo-scheduler.webhookSecret" . }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $certManager := .Values.webhook.certManager }}
{{- if $certManager.enabled }}
{{- if not $certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "slo-scheduler.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "slo-scheduler.metadata" . | nindent 2 }}
spec:
  secretName: {{ $secret }}
  commonName: {{ $name }}
  dnsNames: [{{ $host }}]
  issuerRef: {{- $certManager.issuerRef | default (dict "kind" "Issuer" "name" $name) | toYaml | nindent 4 }}
{{- else }}
# The extender fills it in, so that it needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "slo-scheduler.labels" . | nindent 4 }}
type: Opaque
{{- end }}
{{- /* Bypass keeps the certificate, but nothing would answer. */}}
{{- $kinds := dict }}
{{- if not .Values.bypass }}
{{- $_ := set $kinds "evictions" "Validating" }}
{{- /* After --reuse-values, this value and the annotation may have no default. */}}
{{- if dig "adoptPods" true .Values.webhook }}{{ $_ = set $kinds "pods" "Mutating" }}{{ end }}
{{- end }}
{{- $annotations := merge (dict) (.Values.webhook.annotations | default dict) (dict "admissions.enforcer/disabled" "true") }}
{{- if $certManager.enabled }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (print .Release.Namespace "/" $name) }}
{{- end }}
{{- range $route, $kind := $kinds }}
{{- $configuration := print (include "slo-scheduler.clusterName" $) "." $route }}
{{- /* The extender sets the path and the CA. Where 0.2.0 left them in Helm's record, Helm would delete them if they were
left out. Flux would take a renewed CA for drift, so it gets them only while 0.2.0 needs them. */}}
{{- $found := lookup "admissionregistration.k8s.io/v1" (print $kind "WebhookConfiguration") "" $configuration }}
{{- $isRecorded := and (dig "metadata" "annotations" "slo-extender.io/copied-by-helm" "" $found) (not (dig "metadata" "labels" "helm.toolkit.fluxcd.io/name" "" $found)) }}
{{- $live := dict }}
{{- range $found.webhooks }}
{{- if and (.clientConfig.service).path (or $isRecorded (eq .clientConfig.service.path (print "/" $route))) }}{{ $live = .clientConfig }}{{ end }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}WebhookConfiguration
metadata:
  name: {{ $configuration }}
  labels: {{- include "slo-scheduler.labels" $ | nindent 4 }}
  annotations: {{- toYaml $annotations | nindent 4 }}
    {{- if $live }}
    slo-extender.io/copied-by-helm: "true"
    {{- end }}
webhooks:
  - name: {{ $route }}.slo-extender.io
    admissionReviewVersions: [v1]
    # Neither a drain nor a new pod may depend on a replica being up.
    failurePolicy: Ignore
    {{- if eq $route "pods" }}
    # While a replica hangs, every new pod waits this long.
    timeoutSeconds: {{ min 2 (int $.Values.webhook.timeoutSeconds) }}
    sideEffects: None
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    objectSelector:
      matchExpressions:
        - {key: slo-extender.io/enabled, operator: NotIn, values: ["false"]}
    {{- else }}
    timeoutSeconds: {{ int $.Values.webhook.timeoutSeconds }}
    sideEffects: NoneOnDryRun
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE], scope: Namespaced}
    {{- end }}
    namespaceSelector:
      {{- if eq $route "pods" }}
      matchLabels: {slo-extender.io/enabled: "true"}
      {{- end }}
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ concat (list "kube-system" $.Release.Namespace) ($.Values.webhook.excludeNamespaces | default list) | uniq | toJson }}
    clientConfig:
      service:
        name: {{ $name }}
        namespace: {{ $.Release.Namespace | quote }}
        port: {{ int $.Values.webhook.port }}
      {{- with $live }}
        path: {{ .service.path }}
      {{- if and .caBundle (not $certManager.enabled) }}
      caBundle: {{ .caBundle }}
      {{- end }}
      {{- end }}
{{- end }}
{{- end }}
