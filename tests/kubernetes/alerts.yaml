# promtool's tests of the alert rules.
rule_files: [../../deploy/helm/monitoring/alerts.yaml]
tests:
  - name: A healthy fleet is quiet, through a short drain and a few refusals
    interval: 1m
    input_series:
      - {series: 'up{job="airlock", instance="a"}', values: 1x30}
      - {series: 'up{job="other", instance="b"}', values: 0x30}
      - {series: 'airlock_database_up{job="airlock", instance="a"}', values: 1x30}
      - {series: 'airlock_node_state{job="airlock", node="n1", state="ready"}', values: 1x30}
      - {series: 'airlock_node_state{job="airlock", node="n2", state="draining"}', values: _x20 1x9}
      - {series: 'airlock_node_available_memory_bytes{job="airlock", node="n1"}', values: 8e9x30}
      - {series: 'airlock_node_free_disk_bytes{job="airlock", node="n1"}', values: 1e11x30}
      - {series: 'airlock_fleet_load{job="airlock"}', values: 0.7x20 1.2x9}
      - {series: 'airlock_fleet_waiting_sandboxes{job="airlock"}', values: 0x25 3x4}
      - {series: 'airlock_fleet_lost_sandboxes{job="airlock"}', values: 0x30}
      - {series: 'airlock_fleet_refusals_total{job="airlock"}', values: 0x25 4x4}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: []}

  - name: The database goes, and then the control server
    interval: 1m
    input_series:
      - {series: 'up{job="airlock", instance="a"}', values: 1x10 0x10}
      - {series: 'airlock_database_up{job="airlock", instance="a"}', values: 0x10 stale}
    promql_expr_test:
      - expr: &firing count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="AirlockDatabaseDown"}', value: 1}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="AirlockNoControlServer"}', value: 1}
          - {labels: '{alertname="AirlockControlServerDown"}', value: 1}

  - name: One node is lost and the other cannot drain. Two control servers say so, and each alert fires once.
    interval: 1m
    input_series:
      - {series: 'up{job="airlock", instance="a"}', values: 1x20}
      - {series: 'airlock_database_up{job="airlock", instance="a"}', values: 1x20}
      - {series: 'airlock_database_up{job="airlock", instance="b"}', values: 1x20}
      - {series: 'airlock_node_state{job="airlock", instance="a", node="n1", state="lost"}', values: 1x20}
      - {series: 'airlock_node_state{job="airlock", instance="b", node="n1", state="lost"}', values: 1x20}
      - {series: 'airlock_node_state{job="airlock", instance="a", node="n2", state="draining"}', values: 1x20}
      - {series: 'airlock_node_free_disk_bytes{job="airlock", instance="a", node="n1"}', values: 0x20}
      - {series: 'airlock_fleet_lost_sandboxes{job="airlock", instance="a"}', values: 2x20}
      - {series: 'airlock_fleet_lost_sandboxes{job="airlock", instance="b"}', values: 2x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="AirlockNoReadyNode"}', value: 1}
          - {labels: '{alertname="AirlockNodeLost", node="n1"}', value: 1}
          - {labels: '{alertname="AirlockDrainSlow", node="n2"}', value: 1}
          - {labels: '{alertname="AirlockSandboxesLost"}', value: 1}

  - name: The fleet is full
    interval: 1m
    input_series:
      - {series: 'up{job="airlock", instance="a"}', values: 1x20}
      - {series: 'airlock_node_state{job="airlock", node="n1", state="ready"}', values: 1x20}
      - {series: 'airlock_node_available_memory_bytes{job="airlock", node="n1"}', values: 5e8x20}
      - {series: 'airlock_node_free_disk_bytes{job="airlock", node="n1"}', values: 1e10x20}
      - {series: 'airlock_fleet_load{job="airlock"}', values: 1.1x20}
      - {series: 'airlock_fleet_waiting_sandboxes{job="airlock"}', values: 3x20}
      - {series: 'airlock_fleet_refusals_total{job="airlock"}', values: 0+1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="AirlockSandboxesWaiting"}', value: 1}
          - {labels: '{alertname="AirlockFleetNearlyFull"}', value: 1}
          - {labels: '{alertname="AirlockRefusingSandboxes"}', value: 1}
          - {labels: '{alertname="AirlockNodeMemoryLow", node="n1"}', value: 1}
          - {labels: '{alertname="AirlockNodeDiskLow", node="n1"}', value: 1}
    alert_rule_test:
      - alertname: AirlockNodeMemoryLow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: airlock, node: n1, severity: warning}
            exp_annotations:
              summary: The node n1 has 476.8MiB of memory left.
              runbook: docs/operations/runbook.md#airlocknodememorylow
