apiVersion: apps/v1
kind: Deployment
metadata:
  name: unbatch
spec:
  # No `replicas`: each apply would undo the autoscaler's choice.
  selector:
    matchLabels: {app.kubernetes.io/name: unbatch}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: unbatch}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # Or the Service would set UNBATCH_PORT=tcp://..., and the server would refuse to start.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Longer than the shutdown delay and the shutdown grace together.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: unbatch}
      containers:
        - name: unbatch
          image: unbatch
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
          env:
            - {name: UNBATCH_GRPC_PORT, value: "8001"}
            - {name: UNBATCH_LOG_FORMAT, value: json}
            # Nodes go on sending requests for a moment after a pod is told to stop.
            - {name: UNBATCH_SHUTDOWN_DELAY_SECONDS, value: "5"}
            - {name: UNBATCH_SHUTDOWN_GRACE_SECONDS, value: "25"}
            # Overload must end in a 503 before it reaches the memory limit.
            - {name: UNBATCH_MAX_QUEUED_BYTES, value: "268435456"}
            - {name: UNBATCH_MAX_BUFFERED_BYTES, value: "268435456"}
            - name: UNBATCH_API_KEY
              valueFrom:
                secretKeyRef: {name: unbatch, key: api-key, optional: true}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            # Without a CPU limit, the model would start threads for all of the node's cores.
            limits: {cpu: "2", memory: 2Gi}
          # The server is live while its models load, so a slow model needs no longer probe.
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          # Not /v2/health/ready, under which one broken model would take the others out of service.
          # Three failures, so that replacing a worker quickly doesn't take the pod out.
          readinessProbe:
            httpGet: {path: /v2/health/serving, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
