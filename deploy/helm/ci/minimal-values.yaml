# The least that an install needs.
image:
  repository: registry.example.com/airlock
database:
  url: postgresql://airlock@db.example.com/airlock?sslmode=verify-full
  password: {secret: airlock-database}
  ca: {secret: airlock-database}
store:
  url: s3://bucket/prefix
  s3: {region: eu-west-1}
  secret: airlock-store
clusterRanges:
  pods: [10.244.0.0/16]
  services: [10.96.0.0/12]
  machines: [10.0.0.0/16]
node:
  nodeSelector: {example.com/kvm: "true"}
