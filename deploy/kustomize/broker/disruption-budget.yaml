apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gazette-broker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: gazette-broker}
