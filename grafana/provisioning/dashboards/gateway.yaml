apiVersion: 1
providers:
  - name: llm-gateway
    folder: LLM gateway
    type: file
    allowUiUpdates: false
    options:
      path: /var/lib/grafana/dashboards
