# Scrapes the verifiers of docs/deployment.md. Relative paths start at this file's folder.
global:
  scrape_interval: 30s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: shoal
    scheme: https
    tls_config:
      ca_file: tls/ca.pem
      cert_file: tls/client.pem
      key_file: tls/client.key
    static_configs:
      - targets: ["verifier-1.example:7411", "verifier-2.example:7411"]
