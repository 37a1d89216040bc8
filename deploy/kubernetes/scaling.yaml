apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: juror
spec:
  # KEDA connects from its own namespace, so this is one URL with the broker's full host name:
  # amqp://USER:PASSWORD@rabbitmq.NAMESPACE.svc.cluster.local:5672/%2f
  secretTargetRef:
    - {parameter: host, name: juror, key: JUROR_BROKER}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: juror-worker
spec:
  scaleTargetRef: {name: juror-worker}
  # One worker must stay, to report the budgets and to prune.
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: rabbitmq
      metadata: {protocol: amqp, queueName: juror.jobs, mode: QueueLength, value: "500"}
      authenticationRef: {name: juror}
    - type: rabbitmq
      metadata: {protocol: amqp, queueName: juror.large, mode: QueueLength, value: "100"}
      authenticationRef: {name: juror}
    # A backlog for a slow judge moves to that judge's own queues. Give each judge these triggers.
    # This one's queues are there even without such a judge: one that is missing would stop all scaling down.
    - type: rabbitmq
      metadata: {protocol: amqp, queueName: juror.judge.default, mode: QueueLength, value: "500"}
      authenticationRef: {name: juror}
    - type: rabbitmq
      metadata: {protocol: amqp, queueName: juror.judge.default.flood, mode: QueueLength, value: "500"}
      authenticationRef: {name: juror}
    - type: rabbitmq
      metadata: {protocol: amqp, queueName: juror.judge.default.large, mode: QueueLength, value: "100"}
      authenticationRef: {name: juror}
    - type: rabbitmq
      metadata: {protocol: amqp, queueName: juror.judge.default.large.flood, mode: QueueLength, value: "100"}
      authenticationRef: {name: juror}
