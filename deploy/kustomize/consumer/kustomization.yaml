apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, disruption-budget.yaml]
configMapGenerator:
  # An overlay changes these with `behavior: merge`, which also restarts the pods.
  - name: gazette-consumer
    literals:
      - ETCD_ADDRESS=http://etcd:2379
      - LOG_FORMAT=json
      - BROKER_ADDRESS=http://gazette-broker:8080
      - APPLICATION=examples.word_count.app:WordCount
      - CONSUMER_PRUNE_INTERVAL=5m
