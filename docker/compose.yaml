# docker build --tag unbatch .
# docker compose --file docker/compose.yaml up --wait
name: unbatch

# The replicas are separate services so that they can be replaced one at a time.
x-replica: &replica
  image: ${IMAGE:-unbatch}
  environment:
    UNBATCH_GRPC_PORT: "8001"
    UNBATCH_LOG_FORMAT: json
    UNBATCH_SHUTDOWN_DELAY_SECONDS: "2"
    UNBATCH_SHUTDOWN_GRACE_SECONDS: "25"
  stop_grace_period: 35s
  restart: unless-stopped
  cpus: ${REPLICA_CPUS:-2}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  replica-1: *replica
  replica-2: *replica
  replica-3: *replica

  haproxy:
    image: docker.io/library/haproxy:lts
    environment: {GRPC_LISTEN: ":8001"}
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001"]
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    restart: unless-stopped

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: docker.io/grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone who can reach the port may look, and nobody can log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/unbatch.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/unbatch.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/unbatch.json:ro
    restart: unless-stopped

volumes:
  prometheus:
