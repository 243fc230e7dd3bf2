{{- /* One node at a time, as each that goes moves its sandboxes onto the rest. */}}
{{- define "airlock.scaling" -}}
scaleDown:
  stabilizationWindowSeconds: {{ .scaleDownAfterSeconds }}
  policies: [{type: Pods, value: 1, periodSeconds: 300}]
{{- end }}

{{- $name := include "airlock.name" . }}
{{- with .Values.autoscaling }}
{{- if and .enabled .kedaPrometheusUrl }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "airlock.metadata" (list $ "-node") | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ $name }}-node}
  minReplicaCount: {{ .minReplicas }}
  maxReplicaCount: {{ .maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: {{- include "airlock.scaling" . | nindent 8 }}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ quote .kedaPrometheusUrl }}
        query: 'max(airlock_fleet_nodes_in_use{ {{- include "airlock.series" $ -}} })'
        threshold: {{ quote .targetLoad }}
        # A missing figure is not an empty fleet.
        ignoreNullValues: "false"
{{- else if .enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "airlock.metadata" (list $ "-node") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-node}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  behavior: {{- include "airlock.scaling" . | nindent 4 }}
  metrics:
    - type: External
      external:
        metric:
          name: airlock_fleet_nodes_in_use
          selector: {matchLabels: {job: {{ $name }}-metrics}}
        target: {type: AverageValue, averageValue: {{ quote .targetLoad }}}
{{- end }}
{{- end }}
