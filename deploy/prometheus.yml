# Scrapes one kernelserve on this machine, at its default --metrics_listen:
#
#   prometheus --config.file=deploy/prometheus.yml
#
# For servers on other machines, start each with --metrics_listen=0.0.0.0:9551 and list it under
# targets. The endpoint has no authentication, so keep it on a private network.
global:
  # A breaker stays open for 30 s or more by default, so at least two scrapes see it.
  scrape_interval: 15s
  scrape_timeout: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: kernelserve
    static_configs:
      - targets: ["127.0.0.1:9551"]
