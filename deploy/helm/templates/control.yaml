{{- $name := include "airlock.name" . }}
{{- $control := .Values.control }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "airlock.metadata" (list . "-control") | nindent 2 }}
data:
  config.yaml: |
    {{- include "airlock.controlConfig" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "airlock.metadata" (list . "-control") | nindent 2 }}
spec:
  replicas: {{ $control.replicas }}
  # Nodes need a control server for their leases and their drains, so the new one starts first.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "airlock.control" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "airlock.control" . | fromYaml) $control.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ include "airlock.controlConfig" . | sha256sum | quote }}
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: home
        {{- with $control.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "airlock.podSettings" (list . $control) | nindent 6 }}
      # A node's drain, and a minute for each of its own processes.
      terminationGracePeriodSeconds: {{ add .Values.node.terminationGracePeriodSeconds 240 }}
      serviceAccountName: {{ $name }}-control
      securityContext:
        runAsNonRoot: true
        runAsUser: 7447
        runAsGroup: 7447
        fsGroup: 7447
        seccompProfile: {type: RuntimeDefault}
        {{- if lt (int .Values.service.port) 1024 }}
        sysctls:
          - {name: net.ipv4.ip_unprivileged_port_start, value: {{ quote .Values.service.port }}}
        {{- end }}
      affinity:
        {{- with $control.nodeAffinity }}
        nodeAffinity: {{- toYaml . | nindent 10 }}
        {{- end }}
        podAntiAffinity:
          {{- if .Values.separateMachines }}
          requiredDuringSchedulingIgnoredDuringExecution:
            {{- include "airlock.avoid" "node" | nindent 12 }}
          {{- end }}
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
            - weight: 50
              podAffinityTerm:
                topologyKey: {{ . }}
                labelSelector:
                  matchLabels:
                    {{- include "airlock.control" $ | nindent 20 }}
            {{- end }}
      containers:
        - name: control
          {{- include "airlock.image" . | nindent 10 }}
          args:
            - control
            - --listen=0.0.0.0:{{ .Values.service.port }}
            - --advertise=$(POD_IP):{{ .Values.service.port }}
          env:
            - {name: AIRLOCK_HOME, value: /var/lib/airlock-control/home}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- with .Values.database.password }}{{ if .secret }}
            - name: PGPASSWORD
              valueFrom: {secretKeyRef: {name: {{ quote .secret }}, key: {{ quote .key }}}}
            {{- end }}{{ end }}
            {{- if .Values.database.ca.secret }}
            - {name: PGSSLROOTCERT, value: /run/airlock/database/ca.crt}
            {{- end }}
            {{- with .Values.store.secret }}
            - name: AWS_ACCESS_KEY_ID
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: AWS_ACCESS_KEY_ID}}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: AWS_SECRET_ACCESS_KEY}}
            {{- end }}
            {{- with .Values.store.webIdentity.roleArn }}
            - {name: AWS_ROLE_ARN, value: {{ quote . }}}
            - {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /run/airlock/web-identity/token}
            {{- end }}
            {{- with $control.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: https, containerPort: {{ .Values.service.port }}}
            - {name: metrics, containerPort: 9447}
          {{- /* /healthz does not ask the database, so an outage of that restarts nothing. */}}
          startupProbe:
            httpGet: &health {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: {{ $control.probe.timeoutSeconds }}
            failureThreshold: 900 # the first of a new release updates the database's schema
          readinessProbe:
            httpGet: *health
            {{- toYaml $control.probe | nindent 12 }}
          livenessProbe:
            httpGet: *health
            failureThreshold: 6
            {{- toYaml $control.probe | nindent 12 }}
          lifecycle:
            # It waits for the Service to drop it, and then for any drain. An uninstall stops all the pods at once.
            preStop:
              exec:
                command: [sh, -c, "sleep 15; while airlock node ls | grep -q ' draining '; do sleep 2; done"]
          resources: {{- toYaml $control.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/airlock-control}
            - {name: config, mountPath: /etc/airlock, readOnly: true}
            - {name: credentials, mountPath: /run/airlock, readOnly: true}
            {{- with $control.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: config, configMap: {name: {{ $name }}-control}}
        - name: credentials
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret:
                  name: {{ include "airlock.masterKeySecret" . | quote }}
                  items: [{key: {{ quote .Values.masterKey.key }}, path: master-key/key}]
              {{- with .Values.database.ca }}{{ if .secret }}
              - secret:
                  name: {{ quote .secret }}
                  items: [{key: {{ quote .key }}, path: database/ca.crt}]
              {{- end }}{{ end }}
              {{- with .Values.tls.secret }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: tls.crt, path: tls/tls.crt}, {key: tls.key, path: tls/tls.key}]
              {{- end }}
              {{- with .Values.store.webIdentity }}{{ if .roleArn }}
              - serviceAccountToken: {audience: {{ quote .audience }}, path: web-identity/token}
              {{- end }}{{ end }}
        {{- with $control.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "airlock.metadata" (list . "-control") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "airlock.control" . | nindent 6 }}
