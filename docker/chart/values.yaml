# docs/deploying.md explains these.

image:
  repository: route-selector  # no image is published: build docker/Dockerfile and push it
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

kafka:
  broker: kafka:9092
  topicPrefix: selector
  group: ""  # the topic prefix
  filesSecret: ""  # mounted at /etc/selector-kafka, for the options that name a certificate, a key or a token

# Give one of `text`, as with --set-file policy.text=policy.yaml, and `configMap`, which must have the key policy.yaml.
policy:
  text: ""
  files: {}  # further text files beside it, by name
  configMap: ""

# Secrets whose keys become variables, such as OPENAI_API_KEY, SELECTOR_SASL_PASSWORD and SELECTOR_HTTP_TOKEN.
secrets: []
# Options of all three commands, without their dashes. Each process can add its own.
options:
  log-format: json
# Further variables, as in a container's `env`.
env: []

modelCache:
  emptyDir: {sizeLimit: 4Gi}
  claim: ""  # a PersistentVolumeClaim in its place, which every pod must be able to mount
volumes: []
volumeMounts: []
serviceAccountName: ""

worker:
  replicas: 2
  options: {}
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  maxUnavailable: 1
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 4, lagThreshold: 5000}
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

runner:
  enabled: true
  replicas: 2
  options:
    grace-seconds: 30
  resources:
    requests: {cpu: 250m, memory: 512Mi}
  maxUnavailable: 1
  autoscaling: {enabled: false, minReplicas: 1, maxReplicas: 4, lagThreshold: 2000}
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

gateway:
  enabled: false  # it needs tenants with keys, or the option allow-anonymous
  replicas: 2
  options:
    drain-timeout: 300
  preStopSeconds: 5
  service: {type: ClusterIP, port: 4000, annotations: {}}
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  maxUnavailable: 1
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# KEDA reads the lag itself, so it needs its own way in to Kafka.
keda:
  authenticationRef: {}  # such as {name: kafka}, a TriggerAuthentication of yours
  metadata: {}  # added to each trigger, such as {tls: enable, sasl: scram_sha512}
  scaleDownSeconds: 600
