apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: unbatch
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: unbatch}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    # From ../prometheus-adapter.yaml. While a batch runs the next one gathers, so on average half
    # a batch waits when batches are just full. The target is half of that.
    - type: Pods
      pods:
        metric: {name: unbatch_queued_batches}
        target: {type: AverageValue, averageValue: 250m}
  behavior:
    # A backlog grows without bound, so its size overstates how many pods are missing.
    scaleUp:
      policies:
        - {type: Percent, value: 100, periodSeconds: 120}
