global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # Each replica counts for itself, so scrape them all, and never through the load balancer.
  - job_name: unbatch
    static_configs:
      - targets: ["replica-1:8000", "replica-2:8000", "replica-3:8000"]
