# kubectl apply --kustomize deploy. It needs the secret `juror`: see docs/fleet.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kubernetes/worker.yaml
  - kubernetes/intake.yaml
  - kubernetes/monitoring.yaml
  - kubernetes/scaling.yaml
labels:
  - pairs: {app.kubernetes.io/name: juror}
    includeSelectors: true
images:
  - {name: juror, newName: juror, newTag: 0.3.0}
configMapGenerator:
  - name: juror
    files: [config/juror.toml]
