apiVersion: v2
name: slo-scheduler
description: A second kube-scheduler that places pods by real load, zone caps and SLOs
type: application
version: 0.3.0
appVersion: 0.3.0
dependencies:
  - name: monitoring
    version: 0.3.0
    repository: file://charts/monitoring
    condition: monitoring.enabled
    tags: [monitoring]
