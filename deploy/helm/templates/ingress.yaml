{{- with .Values.ingress }}
{{- if .enabled }}
{{- $hosts := list .host }}
{{- with $.Values.portDomain }}{{ $hosts = append $hosts (print "*." .) }}{{ end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "airlock.metadata" (list $ "") | nindent 2 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: {{ toJson $hosts }}
      {{- with .tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ include "airlock.name" $ }}, port: {name: https}}}
    {{- end }}
{{- end }}
{{- end }}
