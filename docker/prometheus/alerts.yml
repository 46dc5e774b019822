# No rule watches the workers' busy share. A batching server is nearly always busy long before it
# is full, as its batches grow with the load.
groups:
  - name: unbatch
    rules:
      - alert: UnbatchNoReplicaReady
        expr: absent(unbatch_ready == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica is ready.
          description: Each is down, loading, draining, short of a model or out of Prometheus's reach. Read their logs.

      - alert: UnbatchReplicaDown
        expr: up{job="unbatch"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} can't be scraped."
          description: It is down, or it has an API key that Prometheus doesn't send.

      - alert: UnbatchWorkersMissing
        expr: unbatch_workers_ready < unbatch_workers
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} is short of workers on {{ $labels.instance }}."
          description: A worker died, and its replacement has not loaded. The log says why.

      - alert: UnbatchWorkersRestarting
        expr: sum by (model) (increase(unbatch_worker_restarts_total[15m])) > 2
        labels: {severity: warning}
        annotations:
          summary: "Workers of {{ $labels.model }} keep dying."
          description: The model crashes, hangs or runs out of memory. The log says which.

      - alert: UnbatchModelErrors
        expr: |
          sum by (model) (rate(unbatch_requests_total{outcome="model_error"}[5m]))
            / sum by (model) (rate(unbatch_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} fails on {{ $value | humanizePercentage }} of requests."
          description: The log has each failure, with its request id.

      # A caller that keeps its own time hangs up just before the server would say 504.
      - alert: UnbatchOverloaded
        expr: |
          sum by (model) (rate(unbatch_requests_total{outcome=~"unavailable|deadline_exceeded|hung_up"}[5m]))
            / sum by (model) (rate(unbatch_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.model }} are refused, late or abandoned."
          description: Add replicas or workers, unless the callers' deadlines are too short for the model.

      - alert: UnbatchQueueBacklog
        expr: avg_over_time(unbatch_queued_rows[5m]) > 2 * unbatch_workers * unbatch_max_batch_size_rows
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Rows for {{ $labels.model }} wait for more than two full batches on {{ $labels.instance }}."
          description: Larger batches can no longer absorb the load. Add replicas or workers.
