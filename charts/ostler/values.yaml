# ostler's own image, built from deploy/Dockerfile. Engine pods run it too, as a sidecar.
image:
  repository: ostler
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
# Put before the name of ostler's image and of each of engines.images, for a mirror.
registry: ""
# For ostler's pods and the models'. They must exist in each namespace that has models.
imagePullSecrets: []
# More certificate authorities, in PEM, for fetching weights and for endpoints: --set-file caBundle=ca.crt
caBundle: ""

# Holds ostler, and its permissions, to these namespaces, which must exist, and its own. The default is all.
watchNamespaces: []

networkPolicy:
  # Engines then take connections only from ostler, from a big model's own pods and, on the engine's port, from these.
  enabled: true
  monitoringNamespaces: [monitoring]

crds:
  # Turn off only if you apply crds/ yourself. They are upgraded with the chart, and kept when it is uninstalled.
  install: true

# Namespaces whose models every key reaches.
sharedNamespaces: [default]

# Caps for each namespace; the entry "*" stands for all others. For example:
#   team-a: {maxGpus: 16, maxPriority: 0, maxWeight: 4, requestsPerMinute: 6000, tokensPerMinute: 2000000, concurrent: 500}
# Namespaces with sharesGpus: true take GPUs from each other, and their gpuPriority counts up to maxGpuPriority (0) there.
tenants: {}

# Keeps weights between starts, in a claim named ostler-cache in each of these namespaces, which must exist.
cache:
  namespaces: [default]
  # Set one of these: a storage class with ReadWriteMany volumes, or a path under which each node has a folder for
  # each namespace.
  storageClassName: ""
  nodePath: ""
  size: 500Gi

engines:
  # New revisions take these. Changing one restarts no model.
  images:
    vllm: vllm/vllm-openai:v0.36.0
    vllmOmni: vllm/vllm-omni:v0.30.0
    sglang: lmsysorg/sglang:v1.0.1
    llamacpp: ghcr.io/ggml-org/llama.cpp:server-b11459
    llamacppGpu: ghcr.io/ggml-org/llama.cpp:server-cuda-b11459
    mock: ""  # ostler's own image

# The user id of all pods, engines included. It is left out on OpenShift, which assigns its own.
runAsUser: 2000

endpoints:
  # Hosts, or host:port, that a model's spec.endpoints may name, with * for anything. A name that only a * matches may
  # not have an internal address, unless that is listed too.
  allowedHosts: []
  # Namespaces where gateways may read Secrets, for endpoints' credentials. Granted only if allowedHosts is set.
  secretNamespaces: []

operator:
  replicas: 1  # one leads; more stand by
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}
  priorityClassName: ""

gateway:
  replicas: 2
  # Serve requests that carry no key. They reach the shared namespaces only.
  anonymous: false
  # The address that clients use, for the catalog and status.url. The default is the Ingress or the Service.
  publicUrl: ""
  # Web origins whose pages may call the gateway, or "*".
  corsOrigins: []
  maxBodyMiB: 64
  # Write a record of each request, with no prompt, to the gateways' standard output, for `ostler report`.
  records: false
  # How long a stopping gateway may take to finish its requests.
  terminationGracePeriodSeconds: 900
  # More flags for `ostler gateway`.
  extraArgs: []
  tls:
    # A kubernetes.io/tls Secret. With it, the Service has HTTPS on port 443 in place of HTTP on 80.
    secretName: ""
  service:
    type: ClusterIP
    annotations: {}
  ingress:
    enabled: false
    className: ""
    host: ""
    tlsSecretName: ""
    annotations: {}
  httpRoute:
    enabled: false
    parentRefs: []
    hostnames: []
  resources:
    requests: {cpu: 250m, memory: 128Mi}
    limits: {memory: 4Gi}
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}
  priorityClassName: ""

monitoring:
  # auto makes PodMonitors if the Prometheus operator is installed, and else sets the prometheus.io annotations.
  # Or monitors, annotations or none.
  scraping: auto
  interval: 30s  # of the PodMonitors
  # Scrape vLLM's and SGLang's own metrics too.
  engines: true
  # A PrometheusRule, if the Prometheus operator is installed. Otherwise load files/alerts.yaml yourself.
  alerts: true
  # Where you keep a copy of this page, for the alerts' links.
  runbookUrl: docs/runbook.md
  # The labels of the PodMonitors and the PrometheusRule. The default is those that the cluster's Prometheus selects,
  # or `release: kube-prometheus-stack` where Helm cannot look, as under Argo CD.
  labels: {}
  dashboards:
    enabled: true
    # Where Grafana's sidecar looks for ConfigMaps, and by which labels.
    namespace: ""  # ostler's own
    labels: {grafana_dashboard: "1"}
  # Where the dashboards' costs start from.
  gpuPricePerHour: 3

tracing:
  # An OTLP/HTTP collector, such as http://collector.monitoring:4318.
  endpoint: ""
  # The share of requests that are traced, among those that come with no decision of their caller's.
  sampleRatio: 1
  # A Secret whose field `headers` is sent with each export, as in `authorization=Bearer abc`.
  headersSecretName: ""

logLevel: info  # debug logs each request
logFormat: json  # or text
