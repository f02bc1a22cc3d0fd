image:
  # Required. No image is published: build deploy/Dockerfile and push it to your registry.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required. The name of a Secret with the keys password, cluster-secret and encryption-key and, unless
# storage.cloudIdentity is set, access-key-id and secret-access-key.
secret: ""

storage:
  # Required: s3://bucket/prefix. The bucket must exist.
  url: ""
  region: us-east-1
  # Only for an S3 server of your own.
  endpoint: ""
  # Use the pod's role instead of keys.
  cloudIdentity: false

# Put on both service accounts, for instance to name that role.
serviceAccountAnnotations: {}

# More variables for every process, such as STADDLE_LOG.
env: {}

tls:
  # The name of a kubernetes.io/tls Secret with the certificate for clients. Without one, each
  # coordinator makes a self-signed certificate of its own.
  secret: ""

# For clients, who must use TLS.
service:
  type: ClusterIP
  annotations: {}

coordinators:
  replicas: 3
  disk: 10Gi
  storageClass: ""
  resources:
    requests: {cpu: "1", memory: 2Gi}
  nodeSelector: {}
  tolerations: []

# What the workers of every warehouse get. Their number is set in SQL.
workers:
  memoryLimit: 6GiB
  diskCache: 8GiB
  # Leave room above memoryLimit, which counts the cache and the queries but not the whole process.
  resources:
    requests: {cpu: "2", memory: 8Gi}
    limits: {memory: 8Gi}
  nodeSelector: {}
  tolerations: []

# One StatefulSet each. An entry may replace any key of `workers`.
warehouses:
  default: {}
