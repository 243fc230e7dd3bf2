# Values for the prometheus-adapter chart, which give Airlock's HorizontalPodAutoscaler its metric.
# Every control server reports the same figure, hence `max`.
rules:
  external:
    - seriesQuery: 'airlock_fleet_nodes_in_use{namespace!=""}'
      metricsQuery: max(<<.Series>>{<<.LabelMatchers>>})
      resources:
        overrides:
          namespace: {resource: namespace}
