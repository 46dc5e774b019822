apiVersion: apps/v1
kind: Deployment
metadata:
  name: unbatch
spec:
  # With no GPU to spare, an extra pod would never start. So an old one makes room first.
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: unbatch
          resources:
            requests: {memory: 8Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
