# SeaweedFS, three coordinators and two warehouses. docs/deploying.md says how to set the secrets and start it.
name: staddle

x-image: &image
  image: ${STADDLE_IMAGE:-staddle:0.1.0}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-keys: &keys
  AWS_ACCESS_KEY_ID: staddle
  AWS_SECRET_ACCESS_KEY: ${STADDLE_S3_SECRET:?set it to a long random string}

x-settings: &settings
  <<: *keys
  AWS_REGION: us-east-1
  AWS_ENDPOINT_URL: http://seaweedfs:8333
  AWS_ALLOW_HTTP: "true"
  STADDLE_STORAGE: s3://staddle/warehouse
  STADDLE_CLUSTER_SECRET: ${STADDLE_CLUSTER_SECRET:?set it to a long random string}
  STADDLE_DATA_DIR: /data
  STADDLE_LISTEN: 0.0.0.0
  # Each coordinator makes a certificate of its own, /data/tls.crt.
  STADDLE_TLS: "on"

x-peers: &peers http://coordinator-1:7439,http://coordinator-2:7439,http://coordinator-3:7439

x-node: &node
  <<: *image
  restart: unless-stopped
  tmpfs: [/tmp]
  # Workers do not wait for the coordinators, which are healthy only once a worker has joined.
  depends_on:
    bucket: {condition: service_completed_successfully}

x-timing: &timing
  interval: 5s
  timeout: 3s
  retries: 3
  start_period: 60s

x-coordinator: &coordinator
  <<: *node
  environment:
    <<: *settings
    STADDLE_PEERS: *peers
    STADDLE_PASSWORD: ${STADDLE_PASSWORD:?set it to the password that the user staddle will have}
    STADDLE_ENCRYPTION_KEY: ${STADDLE_ENCRYPTION_KEY:?set it to a long random string, and keep a copy}
  stop_grace_period: 15s
  healthcheck:
    <<: *timing
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8439/health"]

x-worker: &worker
  <<: *node
  environment:
    <<: *settings
    STADDLE_COORDINATOR: *peers
    STADDLE_PORT: "7440"
    STADDLE_MEMORY_LIMIT: ${STADDLE_MEMORY_LIMIT:-2GiB}
    STADDLE_DISK_CACHE: ${STADDLE_DISK_CACHE:-8GiB}
  # Anonymous, so that each replica has a cache of its own.
  volumes: [/data]
  # A worker drains for up to 60 seconds.
  stop_grace_period: 70s
  healthcheck:
    <<: *timing
    test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/7440"]

services:
  # SeaweedFS 4.18 acknowledges an S3 PUT without fsync, even after `fs.configure -fsync`. With this
  # attribute, which new files inherit, the kernel syncs every write to the objects and to their index.
  sync-writes:
    <<: *image
    build: {context: ., dockerfile: deploy/Dockerfile}
    user: "0"
    cap_add: [FOWNER]
    network_mode: none
    entrypoint: [chattr, +S, /objects]
    volumes: ["objects:/objects"]

  seaweedfs:
    image: ${SEAWEEDFS_IMAGE:-chrislusf/seaweedfs:4.18}
    restart: unless-stopped
    entrypoint: [weed]
    command:
      - server
      - -dir=/objects
      # The master, the volume server and the filer ask for no keys, so they stay inside the container.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      # Volumes take disk only as they fill: up to 1,000 of 1 GiB.
      - -master.volumeSizeLimitMB=1024
      - -volume.max=1000
      - -volume.preStopSeconds=0
      - -filer
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment: *keys
    volumes: ["objects:/objects"]
    stop_grace_period: 30s
    depends_on:
      sync-writes: {condition: service_completed_successfully}
    healthcheck:
      <<: *timing
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  # The first write makes the bucket. It is retried because the port opens before there is a volume to write to.
  bucket:
    <<: *image
    entrypoint: [sh, -c]
    command:
      - >-
        curl --fail --silent --show-error --retry 30 --retry-delay 1 --retry-all-errors
        --aws-sigv4 aws:amz:us-east-1:s3 --user "$$AWS_ACCESS_KEY_ID:$$AWS_SECRET_ACCESS_KEY"
        --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' --header 'content-type: text/plain'
        --request PUT --data ready http://seaweedfs:8333/staddle/ready
    environment: *keys
    depends_on:
      seaweedfs: {condition: service_healthy}

  coordinator-1:
    <<: *coordinator
    command: [coordinator, --advertise=coordinator-1]
    volumes: ["coordinator-1:/data"]
    ports:
      - ${STADDLE_PUBLISH:-127.0.0.1}:5439:5439
      - ${STADDLE_PUBLISH:-127.0.0.1}:8439:8439
      - ${STADDLE_PUBLISH:-127.0.0.1}:9439:9439

  coordinator-2:
    <<: *coordinator
    command: [coordinator, --advertise=coordinator-2]
    volumes: ["coordinator-2:/data"]
    ports:
      - ${STADDLE_PUBLISH:-127.0.0.1}:5440:5439
      - ${STADDLE_PUBLISH:-127.0.0.1}:8440:8439
      - ${STADDLE_PUBLISH:-127.0.0.1}:9440:9439

  coordinator-3:
    <<: *coordinator
    command: [coordinator, --advertise=coordinator-3]
    volumes: ["coordinator-3:/data"]
    ports:
      - ${STADDLE_PUBLISH:-127.0.0.1}:5441:5439
      - ${STADDLE_PUBLISH:-127.0.0.1}:8441:8439
      - ${STADDLE_PUBLISH:-127.0.0.1}:9441:9439

  warehouse-default:
    <<: *worker
    command: [worker, --warehouse=default]

  warehouse-bi:
    <<: *worker
    command: [worker, --warehouse=bi]

volumes:
  objects:
  coordinator-1:
  coordinator-2:
  coordinator-3:
