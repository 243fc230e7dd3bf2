{{- $name := include "airlock.name" . }}
{{- $node := .Values.node }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "airlock.metadata" (list . "-node") | nindent 2 }}
data:
  config.yaml: |
    {{- include "airlock.nodeConfig" . | nindent 4 }}
---
# Not a DaemonSet, whose pods `kubectl drain` would leave to die with their machine.
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "airlock.metadata" (list . "-node") | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ $node.replicas }}
  {{- else }}
  {{- /* If the field were left out, the upgrade that turns autoscaling on would drain every node but one. */}}
  {{- with lookup "apps/v1" "Deployment" .Release.Namespace (print $name "-node") }}
  replicas: {{ .spec.replicas }}
  {{- end }}
  {{- end }}
  strategy:
    rollingUpdate: {{ pick $node "maxSurge" "maxUnavailable" | toJson }}
  progressDeadlineSeconds: {{ add $node.terminationGracePeriodSeconds 600 }}
  selector:
    matchLabels:
      {{- include "airlock.node" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "airlock.node" . | fromYaml) $node.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ include "airlock.nodeConfig" . | sha256sum | quote }}
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: home,kvm
        {{- with $node.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "airlock.podSettings" (list . $node) | nindent 6 }}
      terminationGracePeriodSeconds: {{ int $node.terminationGracePeriodSeconds }}
      serviceAccountName: {{ $name }}-node
      automountServiceAccountToken: false
      affinity:
        {{- with $node.nodeAffinity }}
        nodeAffinity: {{- toYaml . | nindent 10 }}
        {{- end }}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            {{- include "airlock.avoid" "node" | nindent 12 }}
      containers:
        - name: node
          {{- include "airlock.image" . | nindent 10 }}
          args:
            - serve
            - --join=https://{{ include "airlock.host" . }}:{{ .Values.service.port }}
            - --node=$(POD_NAME)
            - --listen=$(POD_IP):7448
            - --service-account=/run/airlock
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- with $node.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: fleet, containerPort: 7448}
          {{- /* There is no liveness probe: a restart would kill the guests, and the launcher restarts its own processes. */}}
          readinessProbe:
            exec: {command: [airlock, node, ready]}
            {{- toYaml $node.probe | nindent 12 }}
          resources:
            limits: {{ pick $node "cpu" "memory" | toJson }}
            requests:
              {{- pick $node "cpu" "memory" | toYaml | nindent 14 }}
              {{- /* Not a limit, at which the kubelet would kill the pod without a drain. */}}
              {{- if not $node.homeVolume }}
              ephemeral-storage: {{ quote $node.disk }}
              {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            privileged: true
            runAsUser: 0
          volumeMounts:
            - {name: home, mountPath: /var/lib/airlock}
            - {name: config, mountPath: /etc/airlock, readOnly: true}
            - {name: enrolment, mountPath: /run/airlock, readOnly: true}
            - {name: kvm, mountPath: /dev/kvm}
            {{- with $node.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: home
          {{- $node.homeVolume | default (dict "emptyDir" dict) | toYaml | nindent 10 }}
        - {name: config, configMap: {name: {{ $name }}-node}}
        - name: enrolment
          projected:
            sources:
              - serviceAccountToken: {audience: airlock, expirationSeconds: 600, path: token}
              - configMap: {name: {{ $name }}-ca}
        - {name: kvm, hostPath: {path: /dev/kvm, type: CharDevice}}
        {{- with $node.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "airlock.metadata" (list . "-node") | nindent 2 }}
spec:
  # Zero is a fine setting for upgrades, but here it would block every drain of a machine.
  maxUnavailable: {{ $node.maxUnavailable | default 1 }}
  # While the database is down, no node is ready and none could drain.
  unhealthyPodEvictionPolicy: IfHealthyBudget
  selector:
    matchLabels:
      {{- include "airlock.node" . | nindent 6 }}
