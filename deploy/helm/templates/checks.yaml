{{- /* What the schema cannot say, or could say only by printing a password. */}}
{{- with .Values }}
{{- if regexMatch "^[^/]*//[^/@]*:[^/]*@|[?&](ssl)?password=" .database.url }}
{{- fail "database.url has a password, which would go into a ConfigMap; put it in a Secret, and name that as database.password.secret" }}
{{- end }}
{{- if and .store.secret .store.webIdentity.roleArn }}
{{- fail "store.secret and store.webIdentity.roleArn contradict each other; give one" }}
{{- end }}
{{- if and .tls.secret .tls.names }}
{{- fail "tls.names is for a certificate that Airlock makes; remove it, or tls.secret" }}
{{- end }}
{{- if and .ingress.enabled (not .ingress.host) }}
{{- fail "an Ingress needs a name for the API; set ingress.host" }}
{{- end }}
{{- if and .ingress.enabled (ne (int .service.port) 443) }}
{{- fail "Airlock's links have the Service's port, and an Ingress serves only 443; leave service.port out" }}
{{- end }}
{{- if gt (int .autoscaling.minReplicas) (int .autoscaling.maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas; lower the one, or raise the other" }}
{{- end }}
{{- end }}
