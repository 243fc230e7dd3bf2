# A web identity, a master key of your own, an Ingress, machines set aside for nodes, autoscaling and monitoring.
image:
  repository: registry.example.com/airlock
  pullSecrets: [registry]
database:
  url: postgresql://airlock@db1.example.com,db2.example.com/airlock?sslmode=verify-full
  password: {secret: airlock-database}
  ca: {secret: airlock-database}
store:
  url: s3://bucket/prefix
  s3: {region: eu-west-1}
  webIdentity: {roleArn: "arn:aws:iam::123456789012:role/airlock"}
masterKey:
  secret: airlock-keys
clusterRanges:
  pods: [100.64.0.0/16]
  services: [172.20.0.0/16]
  machines: [10.0.0.0/16, "2001:db8::/56"]
portDomain: sandboxes.example.net
ingress:
  enabled: true
  className: nginx
  host: airlock.example.com
  tlsSecret: airlock-public
  annotations:
    nginx.ingress.kubernetes.io/backend-protocol: HTTPS
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "86400"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "86400"
networkPolicy:
  apiFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}
  metricsFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
control:
  replicas: 3
  config:
    quota: {sandboxes: 200}
node:
  cpu: 62
  memory: 240Gi
  disk: 800Gi
  config:
    pool: {base: 4}
    cache_size: 200G
    egress: {private: [10.8.0.0/16]}
  nodeSelector: {example.com/pool: airlock}
  tolerations: [{key: example.com/pool, value: airlock, effect: NoSchedule}]
autoscaling:
  enabled: true
  maxReplicas: 20
monitoring:
  serviceMonitor: {enabled: true, labels: {release: prometheus}}
  alerts: {enabled: true, labels: {release: prometheus}}
  dashboard: {enabled: true}
