apiVersion: apps/v1
kind: Deployment
metadata:
  name: gazette-broker
spec:
  # Whichever zone is lost, of two or of three, three brokers remain for three replicas.
  replicas: 6
  # A pod that stops needs its successor to be there already.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  minReadySeconds: 30
  selector:
    matchLabels: {app.kubernetes.io/name: gazette-broker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gazette-broker}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/path: /debug/metrics
        prometheus.io/port: "8080"
    spec:
      # It hands its journals over, then stores its spools. Killed sooner, it counts as lost.
      terminationGracePeriodSeconds: 300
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
            matchLabels: {app.kubernetes.io/name: gazette-broker}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: gazette-broker}
      containers:
        - name: broker
          image: gazette-streams
          command:
            - gazette
            - serve
            - --broker.id=$(POD_NAME)
            - --broker.host=$(POD_IP)
            - --broker.port=8080
          envFrom:
            - configMapRef: {name: gazette-broker}
            # The store's credentials, and any auth keys.
            - secretRef: {name: gazette-broker, optional: true}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            # Not the flag: where the label is missing, an empty variable counts as unset.
            - name: BROKER_ZONE
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}
          ports:
            - {name: api, containerPort: 8080}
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
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
