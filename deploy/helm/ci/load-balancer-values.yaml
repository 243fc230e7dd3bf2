# A load balancer that passes TCP through to your own certificate, a bucket outside AWS, a volume for each node, and KEDA.
image:
  repository: registry.example.com/airlock
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
database:
  url: postgresql://airlock@postgres.databases.svc/airlock
  password: {secret: airlock-database}
store:
  url: s3://airlock
  s3: {endpoint: "https://s3.example.com:9000"}
  secret: airlock-store
clusterRanges:
  pods: [10.244.0.0/16]
  services: [10.96.0.0/12]
  machines: [192.0.2.0/24]
portDomain: sandboxes.example.net
tls:
  secret: airlock-public
service:
  type: LoadBalancer
  port: 7447
node:
  maxSurge: 1
  maxUnavailable: 0
  homeVolume:
    ephemeral:
      volumeClaimTemplate:
        spec:
          accessModes: [ReadWriteOnce]
          storageClassName: local-xfs
          resources: {requests: {storage: 500Gi}}
autoscaling:
  enabled: true
  kedaPrometheusUrl: http://prometheus.monitoring.svc:9090
monitoring:
  serviceMonitor: {enabled: true}
