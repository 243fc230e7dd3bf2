apiVersion: v2
name: airlock
description: A fleet of microVM sandboxes for AI agents, on an existing PostgreSQL database and S3 bucket
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
keywords: [sandbox, firecracker, agents]
annotations:
  licenses: Apache-2.0
