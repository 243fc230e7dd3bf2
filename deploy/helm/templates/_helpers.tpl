{{/* A node is named after its pod, so this leaves room for the suffixes within 63 characters. */}}
{{- define "airlock.name" -}}
{{- $name := ternary .Release.Name (printf "%s-airlock" .Release.Name) (contains "airlock" .Release.Name) | replace "." "-" -}}
{{- if gt (len $name) 38 -}}
{{- $name = printf "%s-%s" (trunc 31 $name | trimSuffix "-") (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "airlock.release" -}}
app.kubernetes.io/name: airlock
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "airlock.control" -}}
{{ include "airlock.release" . }}
app.kubernetes.io/component: control
{{- end }}

{{- define "airlock.node" -}}
{{ include "airlock.release" . }}
app.kubernetes.io/component: node
{{- end }}

{{/* Takes the root, a suffix for the name, and optionally more labels. */}}
{{- define "airlock.metadata" -}}
{{- $root := first . -}}
name: {{ include "airlock.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "airlock.release" $root | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  {{- range $name, $value := rest (rest .) | first }}
  {{ $name }}: {{ $value | quote }}
  {{- end }}
{{- end }}

{{- define "airlock.host" -}}
{{ include "airlock.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "airlock.masterKeySecret" -}}
{{ .Values.masterKey.secret | default (printf "%s-master-key" (include "airlock.name" .)) }}
{{- end }}

{{/* The labels by which Prometheus knows this fleet's series. */}}
{{- define "airlock.series" -}}
namespace="{{ .Release.Namespace }}", job="{{ include "airlock.name" . }}-metrics"
{{- end }}

{{- define "airlock.image" -}}
{{- with .Values.image -}}
image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{/* What both kinds of pod take from their values. Takes the root, and those values. */}}
{{- define "airlock.podSettings" -}}
enableServiceLinks: false
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- $values := last . }}
{{- range $key := list "nodeSelector" "tolerations" "priorityClassName" }}
{{- if get $values $key }}
{{ pick $values $key | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* No machine that has a pod of that component, of any fleet. */}}
{{- define "airlock.avoid" -}}
- topologyKey: kubernetes.io/hostname
  namespaceSelector: {}
  labelSelector:
    matchLabels:
      app.kubernetes.io/name: airlock
      app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "airlock.controlConfig" -}}
{{- $name := include "airlock.name" . -}}
{{- $config := deepCopy .Values.control.config -}}
{{- $_ := set $config "database" .Values.database.url -}}
{{- $_ = set $config "store" .Values.store.url -}}
{{- with .Values.store.s3 }}{{ $_ = set $config "s3" . }}{{ end -}}
{{- with .Values.portDomain }}{{ $_ = set $config "port_domain" . }}{{ end -}}
{{- $_ = set $config "master_key" "/run/airlock/master-key/key" -}}
{{- $_ = set $config "metrics_listen" "0.0.0.0:9447" -}}
{{- $_ = set $config "kubernetes" (dict "node_service_account" (print $name "-node") "ca_config_map" (print $name "-ca")) -}}
{{- if .Values.tls.secret -}}
  {{- $_ = set $config "tls" (dict "certificate" "/run/airlock/tls/tls.crt" "key" "/run/airlock/tls/tls.key") -}}
{{- else -}}
  {{- /* Links use the first name. */ -}}
  {{- $public := ternary (list .Values.ingress.host) list .Values.ingress.enabled -}}
  {{- $service := list (include "airlock.host" .) (printf "%s.%s" $name .Release.Namespace) $name -}}
  {{- $_ = set $config "tls" (dict "names" (concat $public .Values.tls.names $service | uniq)) -}}
{{- end -}}
{{- toYaml $config -}}
{{- end }}

{{- define "airlock.nodeConfig" -}}
{{- $config := merge (deepCopy .Values.node.config) (dict "vmm" "firecracker") -}}
{{- $egress := $config.egress | default dict -}}
{{- with .Values.clusterRanges -}}
{{- $_ := set $egress "closed_ranges" (concat .pods .services .machines ($egress.closed_ranges | default list) | uniq) -}}
{{- end -}}
{{- set $config "egress" $egress | toYaml -}}
{{- end }}
