apiVersion: apps/v1
kind: Deployment
metadata:
  name: juror-intake
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: intake}
  template:
    metadata:
      labels: {app.kubernetes.io/component: intake}
    spec:
      # Requests that have begun get 15 seconds.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: intake
          image: juror
          args: [serve]
          # It gets no judge's key.
          env:
            - {name: JUROR_LISTEN, value: "0.0.0.0:4318"}
            - {name: JUROR_GRPC_LISTEN, value: "0.0.0.0:4317"}
            - name: JUROR_STORE
              valueFrom: {secretKeyRef: {name: juror, key: JUROR_STORE}}
            - name: JUROR_BROKER
              valueFrom: {secretKeyRef: {name: juror, key: JUROR_BROKER}}
            - name: JUROR_REDACT_KEY
              valueFrom: {secretKeyRef: {name: juror, key: JUROR_REDACT_KEY}}
            - name: JUROR_INTAKE_TOKEN
              valueFrom: {secretKeyRef: {name: juror-tokens, key: JUROR_INTAKE_TOKEN}}
            - name: JUROR_READ_TOKEN
              valueFrom: {secretKeyRef: {name: juror-tokens, key: JUROR_READ_TOKEN}}
            - name: JUROR_REVIEW_TOKEN
              valueFrom: {secretKeyRef: {name: juror-tokens, key: JUROR_REVIEW_TOKEN, optional: true}}
            - name: JUROR_TOKEN
              valueFrom: {secretKeyRef: {name: juror-tokens, key: JUROR_TOKEN, optional: true}}
          ports:
            - {name: http, containerPort: 4318}
            - {name: grpc, containerPort: 4317}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: config, mountPath: /etc/juror, readOnly: true}]
      volumes:
        - name: config
          configMap: {name: juror}
---
apiVersion: v1
kind: Service
metadata:
  name: juror-intake
spec:
  selector: {app.kubernetes.io/component: intake}
  ports:
    - {name: http, port: 4318, targetPort: http}
    - {name: grpc, port: 4317, targetPort: grpc, appProtocol: kubernetes.io/h2c}
