# docs/operations/kubernetes.md explains these. The files in ci/ are whole examples.

image:
  # Required. Where you pushed the result of `make image`.
  repository: ""
  # The default is the chart's appVersion. A digest, such as sha256:..., takes the tag's place.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

database:
  # Required, and without the password: postgresql://airlock@db.example.com/airlock?sslmode=verify-full
  url: ""
  password: {secret: "", key: password}
  # The CA of the database's certificate.
  ca: {secret: "", key: ca.crt}

store:
  # Required: s3://bucket/prefix
  url: ""
  # As in config.yaml: region, endpoint and addressing_style.
  s3: {}
  # Give one of these two, or neither if the cluster injects credentials into the control servers' pods.
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  secret: ""
  # A role that trusts the control servers' service account.
  webIdentity: {roleArn: "", audience: sts.amazonaws.com}

masterKey:
  # A Secret of your own. Without one, `helm install` makes a key, which no upgrade or uninstall touches.
  secret: ""
  key: key

# Required, as lists of CIDR ranges. No policy, and no `egress.private`, lets a guest reach these.
clusterRanges:
  pods: []
  services: []
  machines: []

# A node is root on its machine, and so could read the master key of a control server there.
# Turn this off only for a trial on one machine.
separateMachines: true

# The domain under which guests' ports get their names. Use one that serves nothing else.
portDomain: ""

tls:
  # A kubernetes.io/tls Secret. Without one, the certificate is from the fleet's own CA.
  secret: ""
  # Further names for that CA's certificate. It covers the Service and the Ingress already.
  names: []

service:
  type: ClusterIP
  # The control servers listen on this port too, and put it in the links that they print.
  port: 443
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  # For `host`, and for *.portDomain.
  tlsSecret: ""
  # The controller must speak HTTPS to the Service, pass on upgrades, and neither buffer nor limit bodies.
  annotations: {}

networkPolicy:
  enabled: true
  # NetworkPolicy peers. With none, anyone may reach the API, and any pod may read the metrics.
  apiFrom: []
  metricsFrom: []

control:
  replicas: 2
  # Further settings of config.yaml, such as quota, tenants or node_lease.
  config: {}
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  serviceAccountAnnotations: {}
  probe: {periodSeconds: 10, timeoutSeconds: 5}
  nodeSelector: {}
  tolerations: []
  nodeAffinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  env: []
  volumes: []
  volumeMounts: []

node:
  replicas: 2
  # Further settings of config.yaml, such as capacity, pool or egress.
  config: {}
  # Each pod's requests, and its limits. Its VMs run within them, so give it most of a machine.
  cpu: 7
  memory: 24Gi
  # What it requests of the machine's disk, for guests' disks and memory and for its caches.
  disk: 60Gi
  # A volume in place of the emptyDir, such as {ephemeral: {volumeClaimTemplate: ...}}. It must start empty.
  homeVolume: {}
  # How many nodes an upgrade, or evictions, may drain at once.
  maxUnavailable: 1
  # How many more an upgrade may start first. Each needs a free machine.
  maxSurge: 0
  # The time for a drain. Sandboxes that are still on the node after it are lost.
  terminationGracePeriodSeconds: 1800
  probe: {periodSeconds: 10, timeoutSeconds: 5}
  # Select machines that have /dev/kvm.
  nodeSelector: {}
  tolerations: []
  nodeAffinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  env: []
  volumes: []
  volumeMounts: []

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # The part of the fleet's room that is to be in use.
  targetLoad: 0.7
  # How long the load must stay low before a node is removed.
  scaleDownAfterSeconds: 900
  # With Prometheus's URL here, KEDA does the scaling. Otherwise a HorizontalPodAutoscaler does, which needs the rule in
  # deploy/prometheus-adapter.yaml.
  kedaPrometheusUrl: ""

monitoring:
  # The first two need the Prometheus Operator. `labels` are those by which your Prometheus or Grafana selects them.
  serviceMonitor: {enabled: false, labels: {}, interval: 15s}
  alerts: {enabled: false, labels: {}}
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}
