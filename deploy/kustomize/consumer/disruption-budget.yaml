apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gazette-consumer
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: gazette-consumer}
