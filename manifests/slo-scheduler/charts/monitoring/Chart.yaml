apiVersion: v2
name: monitoring
description: A ServiceMonitor, alert rules and a Grafana dashboard for slo-scheduler
type: application
version: 0.3.0
