apiVersion: apps/v1
kind: Deployment
metadata:
  name: gazette-consumer
spec:
  replicas: 2
  # A pod that stops needs its successor to be there already.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  minReadySeconds: 30
  selector:
    matchLabels: {app.kubernetes.io/name: gazette-consumer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gazette-consumer}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/path: /debug/metrics
        prometheus.io/port: "8081"
    spec:
      # It keeps each shard until another pod has caught up with its log.
      terminationGracePeriodSeconds: 600
      # A Service named broker or etcd would set variables, such as BROKER_PORT, that are flags.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      # Preferences, so that pods start on nodes without a zone, and when a zone is gone.
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app.kubernetes.io/name: gazette-consumer}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: gazette-consumer}
      containers:
        - name: consumer
          image: gazette-streams
          command:
            - gazette
            - run
            - $(APPLICATION)
            - --consumer.id=$(POD_NAME)
            - --consumer.zone=$(POD_ZONE)
            - --consumer.host=$(POD_IP)
            - --consumer.port=8081
            - --consumer.dir=/data
          envFrom:
            - configMapRef: {name: gazette-consumer}
            # The store's credentials, and any auth keys.
            - secretRef: {name: gazette-consumer, optional: true}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: POD_ZONE
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}
          ports:
            - {name: api, containerPort: 8081}
          startupProbe:
            httpGet: {path: /debug/ready, port: api}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /debug/ready, port: api}
            periodSeconds: 5
            timeoutSeconds: 5
          # Not /debug/ready: an outage of etcd must not restart every pod at once.
          livenessProbe:
            tcpSocket: {port: api}
            failureThreshold: 6
          lifecycle:
            # Time for the Service to stop sending new connections here.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: data, mountPath: /data}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: data, emptyDir: {}}
