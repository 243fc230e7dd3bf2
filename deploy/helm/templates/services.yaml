apiVersion: v1
kind: Service
metadata:
  {{- include "airlock.metadata" (list . "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  ipFamilies: [IPv4]
  selector:
    {{- include "airlock.control" . | nindent 4 }}
  ports:
    - {name: https, port: {{ .Values.service.port }}, targetPort: https, appProtocol: https}
---
# The metrics need no key, so they stay off a Service that may be public.
apiVersion: v1
kind: Service
metadata:
  {{- include "airlock.metadata" (list . "-metrics" (dict "app.kubernetes.io/component" "metrics")) | nindent 2 }}
spec:
  clusterIP: None
  ipFamilies: [IPv4]
  selector:
    {{- include "airlock.control" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9447, targetPort: metrics}
