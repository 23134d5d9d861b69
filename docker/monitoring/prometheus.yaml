# Scrapes one worker, its own runner and a gateway on this machine. docs/monitoring.md has their commands.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: selector-worker
    static_configs: [{targets: ["127.0.0.1:8080"]}]
  - job_name: selector-runner
    static_configs: [{targets: ["127.0.0.1:8081"]}]
  - job_name: selector-gateway
    static_configs: [{targets: ["127.0.0.1:4000"]}]
