apiVersion: v1
kind: Service
metadata:
  name: gazette-broker
spec:
  selector: {app.kubernetes.io/name: gazette-broker}
  ports:
    - {name: api, port: 8080, targetPort: api}
