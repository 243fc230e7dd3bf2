{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "airlock.metadata" (list . "-control") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "airlock.control" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: https}]
      {{- with .Values.networkPolicy.apiFrom }}
      from:
        - podSelector:
            matchLabels:
              {{- include "airlock.release" $ | nindent 14 }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports: [{port: metrics}]
      from: {{ .Values.networkPolicy.metricsFrom | default (list (dict "namespaceSelector" dict)) | toJson }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "airlock.metadata" (list . "-node") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "airlock.node" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: fleet}]
      from:
        - podSelector:
            matchLabels:
              {{- include "airlock.control" . | nindent 14 }}
{{- end }}
