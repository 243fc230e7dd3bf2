{{- $name := include "airlock.name" . }}
{{- $reviewer := printf "%s:%s-control" .Release.Namespace $name }}
# This account has no rights. Its token only proves to a control server that a pod is a node.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "airlock.metadata" (list . "-node") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "airlock.metadata" (list . "-control") | nindent 2 }}
  {{- with .Values.control.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
# The control servers add the digest of the fleet's CA. Helm leaves alone what the chart does not set.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "airlock.metadata" (list . "-ca") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "airlock.metadata" (list . "-control") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}-ca], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "airlock.metadata" (list . "-control") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-control}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-control, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $reviewer }}
  labels: {{- include "airlock.release" . | nindent 4 }}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $reviewer }}
  labels: {{- include "airlock.release" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $reviewer }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-control, namespace: {{ quote .Release.Namespace }}}
