# A trial cluster on one machine: docker compose -f deploy/compose.yaml up --build
# It has no TLS or tokens, so its ports are published on loopback only.
# `make cluster` runs these same commands as local processes, which is why no two share a port.
name: gazette

x-credentials: &credentials
  AWS_ACCESS_KEY_ID: trial-access-key
  AWS_SECRET_ACCESS_KEY: trial-secret-key

x-gazette: &gazette
  build: {context: .., dockerfile: deploy/Dockerfile, target: gazette}
  init: true
  environment:
    <<: *credentials
    AWS_DEFAULT_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"
    ETCD_ADDRESS: http://etcd:2379
    BROKER_ADDRESS: http://broker-a:8080
    BROKER_DEFAULT_STORE: s3://fragments/?endpoint=http://s3:8333&region=us-east-1
    # Of three brokers, so that any one can hand its journals over and stop.
    BROKER_DEFAULT_REPLICATION: "2"

x-broker: &broker
  <<: *gazette
  stop_grace_period: 2m
  depends_on:
    etcd: {condition: service_started}
    bucket: {condition: service_completed_successfully}

x-consumer: &consumer
  <<: *gazette
  stop_grace_period: 1m
  depends_on:
    broker-a: {condition: service_healthy}
    broker-b: {condition: service_healthy}
    broker-c: {condition: service_healthy}

x-probe: &probe
  interval: 5s
  start_period: 1m

services:
  etcd:
    build: {context: .., dockerfile: deploy/Dockerfile, target: etcd}
    command:
      - etcd
      - --data-dir=/data/etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --listen-peer-urls=http://127.0.0.1:2380
      - --auto-compaction-retention=1h
    volumes: [etcd:/data]

  s3:
    image: chrislusf/seaweedfs:4.18
    entrypoint: []
    environment: *credentials
    command:
      - weed
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.peers=none
      - -master.volumeSizeLimitMB=256
      - -master.port=9333
      - -master.port.grpc=9334
      - -volume.port=9340
      - -volume.port.grpc=9341
      - -volume.max=64
      - -volume.minFreeSpace=50MiB
      - -volume.preStopSeconds=0
      - -filer.port=9350
      - -filer.port.grpc=9351
      - -filer.localSocket=filer.sock
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.grpc=8334
      - -s3.port.iceberg=0
      - -s3.localSocket=s3.sock
    working_dir: /data
    volumes: [s3:/data]

  bucket:
    <<: *gazette
    command: [python, deploy/create_bucket.py, "http://s3:8333", fragments]
    depends_on:
      s3: {condition: service_started}

  broker-a:
    <<: *broker
    command: [gazette, serve, --broker.zone=zone-a, --broker.host=broker-a, --broker.port=8080]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/debug/ready')"]

  broker-b:
    <<: *broker
    command: [gazette, serve, --broker.zone=zone-b, --broker.host=broker-b, --broker.port=8180]
    ports: ["127.0.0.1:8180:8180"]
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8180/debug/ready')"]

  broker-c:
    <<: *broker
    command: [gazette, serve, --broker.zone=zone-c, --broker.host=broker-c, --broker.port=8280]
    ports: ["127.0.0.1:8280:8280"]
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8280/debug/ready')"]

  word-count-a:
    <<: *consumer
    command:
      - gazette
      - run
      - examples.word_count.app:WordCount
      - --consumer.zone=zone-a
      - --consumer.host=word-count-a
      - --consumer.port=8081
      - --consumer.dir=/data
      - --consumer.prune-interval=5m
    ports: ["127.0.0.1:8081:8081"]
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8081/debug/ready')"]

  word-count-b:
    <<: *consumer
    command:
      - gazette
      - run
      - examples.word_count.app:WordCount
      - --consumer.zone=zone-b
      - --consumer.host=word-count-b
      - --consumer.port=8181
      - --consumer.dir=/data
      - --consumer.prune-interval=5m
    ports: ["127.0.0.1:8181:8181"]
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8181/debug/ready')"]

volumes:
  etcd:
  s3:
