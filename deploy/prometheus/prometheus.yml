# For Compose.
global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [rules.yml]
scrape_configs:
  - job_name: juror-worker
    dns_sd_configs: [{names: [worker], type: A, port: 9464, refresh_interval: 10s}]
  - job_name: juror-intake
    authorization: {credentials_file: /run/secrets/token}
    static_configs: [{targets: ["intake:4318"]}]
