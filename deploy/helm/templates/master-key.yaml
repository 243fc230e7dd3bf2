{{- /*
A key is made only by an install that finds none. A tool that renders the chart without asking the cluster makes a new
one each time, but cannot apply it, as the Secret is immutable.
*/}}
{{- if not .Values.masterKey.secret }}
{{- $present := lookup "v1" "Secret" .Release.Namespace (include "airlock.masterKeySecret" .) }}
{{- if or $present .Release.IsInstall }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "airlock.metadata" (list . "-master-key") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
immutable: true
data:
  {{- $present.data | default (dict .Values.masterKey.key (randBytes 32 | b64enc)) | toYaml | nindent 2 }}
{{- end }}
{{- end }}
