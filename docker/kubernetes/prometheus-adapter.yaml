# Values for the prometheus-adapter Helm chart. They give the autoscaler each pod's longest queue,
# counted in full batches per worker.
rules:
  custom:
    - seriesQuery: unbatch_queued_rows{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {matches: ^unbatch_queued_rows$, as: unbatch_queued_batches}
      metricsQuery: |
        max by (<<.GroupBy>>) (
          avg_over_time(unbatch_queued_rows{<<.LabelMatchers>>}[2m])
            / (unbatch_max_batch_size_rows{<<.LabelMatchers>>} * unbatch_workers{<<.LabelMatchers>>})
        )
