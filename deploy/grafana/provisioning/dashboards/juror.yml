apiVersion: 1
providers:
  - name: Juror
    type: file
    options:
      path: /etc/grafana/dashboards
