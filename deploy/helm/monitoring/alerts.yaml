# Prometheus's rules for a fleet whose control servers are scraped as the job "airlock". The chart puts in its own job.
# Every control server reports the same gauges, hence `max`. docs/operations/runbook.md has a section for each alert.
groups:
  - name: airlock
    rules:
      - alert: AirlockNoControlServer
        expr: absent(up{job="airlock"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No control server answers. Guests are paused when their nodes' leases end.
          runbook: docs/operations/runbook.md#airlocknocontrolserver

      - alert: AirlockControlServerDown
        expr: up{job="airlock"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The control server {{ $labels.instance }} does not answer.
          runbook: docs/operations/runbook.md#airlockcontrolserverdown

      - alert: AirlockDatabaseDown
        expr: airlock_database_up{job="airlock"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The control server {{ $labels.instance }} cannot reach the database.
          runbook: docs/operations/runbook.md#airlockdatabasedown

      - alert: AirlockNoReadyNode
        expr: |
          max by (namespace, job) (airlock_database_up{job="airlock"}) == 1
            unless on (namespace, job) airlock_node_state{job="airlock", state="ready"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No node takes sandboxes.
          runbook: docs/operations/runbook.md#airlocknoreadynode

      - alert: AirlockNodeLost
        expr: max by (namespace, job, node) (airlock_node_state{job="airlock", state="lost"})
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The lease of the node {{ $labels.node }} has run out, so its guests have stopped.
          runbook: docs/operations/runbook.md#airlocknodelost

      - alert: AirlockSandboxesLost
        expr: max by (namespace, job) (airlock_fleet_lost_sandboxes{job="airlock"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Sandboxes that were on a lost node: {{ $value }}."
          runbook: docs/operations/runbook.md#airlocksandboxeslost

      - alert: AirlockDrainSlow
        expr: max by (namespace, job, node) (airlock_node_state{job="airlock", state="draining"})
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The node {{ $labels.node }} has been draining for 15 minutes. If it is killed, its sandboxes are lost.
          runbook: docs/operations/runbook.md#airlockdrainslow

      - alert: AirlockSandboxesWaiting
        expr: max by (namespace, job) (airlock_fleet_waiting_sandboxes{job="airlock"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Sandboxes that a drain has suspended, and that no node can take: {{ $value }}."
          runbook: docs/operations/runbook.md#airlocksandboxeswaiting

      - alert: AirlockFleetNearlyFull
        expr: max by (namespace, job) (airlock_fleet_load{job="airlock"}) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The fleet's load is {{ $value | humanizePercentage }}.
          runbook: docs/operations/runbook.md#airlockfleetnearlyfull

      - alert: AirlockRefusingSandboxes
        expr: sum by (namespace, job) (increase(airlock_fleet_refusals_total{job="airlock"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Creates and wakes keep being refused for want of room.
          runbook: docs/operations/runbook.md#airlockrefusingsandboxes

      - alert: AirlockNodeMemoryLow
        expr: |
          max by (namespace, job, node) (airlock_node_available_memory_bytes{job="airlock"}) < 2 ^ 30
            and on (namespace, job, node) airlock_node_state{job="airlock", state=~"ready|draining"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The node {{ $labels.node }} has {{ $value | humanize1024 }}B of memory left.
          runbook: docs/operations/runbook.md#airlocknodememorylow

      - alert: AirlockNodeDiskLow
        expr: |
          max by (namespace, job, node) (airlock_node_free_disk_bytes{job="airlock"}) < 20 * 2 ^ 30
            and on (namespace, job, node) airlock_node_state{job="airlock", state=~"ready|draining"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The node {{ $labels.node }} has {{ $value | humanize1024 }}B of disk left.
          runbook: docs/operations/runbook.md#airlocknodedisklow
