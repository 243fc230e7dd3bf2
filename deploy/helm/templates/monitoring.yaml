{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "airlock.metadata" (list $ "" .labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "airlock.release" $ | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - {port: metrics, interval: {{ quote .interval }}}
{{- end }}
{{- end }}
{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "airlock.metadata" (list $ "" .labels) | nindent 2 }}
spec:
  {{- $.Files.Get "monitoring/alerts.yaml" | replace `job="airlock"` (include "airlock.series" $) | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "airlock.metadata" (list $ "-dashboard" .labels) | nindent 2 }}
data:
  airlock.json: {{ $.Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
{{- end }}
