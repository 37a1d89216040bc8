apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: juror
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: juror}
  endpoints:
    - port: http
      interval: 15s
      authorization:
        credentials: {name: juror-tokens, key: JUROR_READ_TOKEN}
