apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, disruption-budget.yaml]
configMapGenerator:
  # An overlay changes these with `behavior: merge`, which also restarts the pods.
  - name: gazette-broker
    literals:
      - ETCD_ADDRESS=http://etcd:2379
      - LOG_FORMAT=json
      - BROKER_DEFAULT_STORE=s3://your-bucket/fragments/
      - BROKER_DEFAULT_REPLICATION=3
