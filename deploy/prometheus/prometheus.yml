global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: gateway
    authorization:
      credentials_file: /run/secrets/scrape_key  # an operator's key with the role `metrics`
    static_configs:
      # Every replica by its own address. Through a load balancer, counters would jump between replicas.
      - targets: ["gateway:8080"]
