apiVersion: v1
kind: Service
metadata:
  name: gazette-consumer
spec:
  selector: {app.kubernetes.io/name: gazette-consumer}
  ports:
    - {name: api, port: 8081, targetPort: api}
