apiVersion: 1
providers:
  - name: unbatch
    type: file
    options:
      path: /etc/grafana/dashboards
