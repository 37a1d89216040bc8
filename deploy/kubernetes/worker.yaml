apiVersion: apps/v1
kind: Deployment
metadata:
  name: juror-worker
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker}
    spec:
      # A judge's `timeout_seconds`, and then time to store and publish.
      terminationGracePeriodSeconds: 90
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: juror
          args: [work]
          envFrom: [{secretRef: {name: juror}}]
          ports: [{name: http, containerPort: 9464}]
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
  name: juror-worker
spec:
  selector: {app.kubernetes.io/component: worker}
  ports: [{name: http, port: 9464, targetPort: http}]
