apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: unbatch
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: unbatch}
  maxUnavailable: 1
  # A pod whose model can't load must not hold up the draining of its node.
  unhealthyPodEvictionPolicy: AlwaysAllow
