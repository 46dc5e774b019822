# Serves the unbatch.toml in an InferenceService's storageUri, which KServe copies to /mnt/models.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: unbatch
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: unbatch, autoSelect: true}
  protocolVersions: [v2, v1, grpc-v2]
  containers:
    - name: kserve-container
      image: unbatch
      args: [serve, --config, /mnt/models/unbatch.toml]
      env:
        # KServe's port. Stating it also overrides the UNBATCH_PORT of a Service named unbatch.
        - {name: UNBATCH_PORT, value: "8080"}
        - {name: UNBATCH_GRPC_PORT, value: "9000"}
        - {name: UNBATCH_LOG_FORMAT, value: json}
        # Together less than a pod's default 30 s to stop.
        - {name: UNBATCH_SHUTDOWN_DELAY_SECONDS, value: "5"}
        - {name: UNBATCH_SHUTDOWN_GRACE_SECONDS, value: "20"}
        - {name: UNBATCH_MAX_QUEUED_BYTES, value: "268435456"}
        - {name: UNBATCH_MAX_BUFFERED_BYTES, value: "268435456"}
      resources:
        requests: {cpu: "2", memory: 2Gi}
        limits: {cpu: "2", memory: 2Gi}
      # KServe's default probe only opens the port, which succeeds while the models still load.
      readinessProbe:
        httpGet: {path: /v2/health/serving, port: 8080}
        periodSeconds: 2
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
