image:
  # Build deploy/Dockerfile, and push it where your cluster can pull it.
  repository: icesweep
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

database:
  # A Secret whose key `url` is postgres://… or mysql://…. Its key `redis-url` is optional.
  existingSecret: icesweep-database
  # Or give the URLs here, and the chart makes that Secret.
  url: ""
  redisUrl: ""

auth:
  # A Secret with the keys `tokens` (lines of ROLE NAME TOKEN) and `worker-token`. If empty, the chart makes one with an
  # admin and a worker token, and keeps them across upgrades. Tools that only run `helm template` need their own.
  existingSecret: ""

tls:
  # A Secret with tls.crt, tls.key and ca.crt, for the names RELEASE-coordinator and, to port-forward, localhost.
  existingSecret: ""
  # Mutual TLS: a Secret with the workers' tls.crt and tls.key. Every client then needs a certificate from ca.crt.
  workerSecret: ""

# Catalogs and policies, as the TOML of --config. A change reaches the pods without a restart.
config: ""

logFormat: json
# For every pod, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: []

coordinator:
  replicas: 2
  # The names by which browsers reach the dashboard, beside localhost.
  httpHosts: []
  extraArgs: []
  env: []
  resources:
    requests: { cpu: 100m, memory: 64Mi }
    limits: { memory: 512Mi }
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

worker:
  # Unless autoscaling is on.
  replicas: 2
  concurrency: 4
  cacheMiB: 1024
  # The source of the volume that large sorts spill to, such as { ephemeral: … }. Empty for an emptyDir.
  spillVolume: {}
  # A Secret whose keys a catalog may name as ${file:KEY}.
  secrets: ""
  # For a cloud identity, such as eks.amazonaws.com/role-arn.
  serviceAccountAnnotations: {}
  extraArgs: []
  env: []
  # For tables on a shared filesystem.
  volumes: []
  volumeMounts: []
  resources:
    requests: { cpu: 500m, memory: 256Mi }
    limits: { memory: 2Gi }
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []

autoscaling:
  # none, keda, or hpa. Either keeps a slot for each job that is running or ready.
  mode: none
  # At least one, since discovery needs a worker too.
  minReplicas: 1
  maxReplicas: 20
  # For keda.
  prometheusUrl: http://prometheus-operated.monitoring:9090

networkPolicy:
  enabled: true
  # Who may reach the API, the dashboard and the metrics, beside the workers. By default, this namespace.
  clients:
    - podSelector: {}
  # Who else may reach the HTTP ports.
  scrapers:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: monitoring }

serviceMonitor:
  enabled: false
  labels: {}
