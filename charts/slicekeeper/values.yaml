# docs/chart.md explains these values.

image:
  # No image is published: build one, push it, and name it here.
  repository: slicekeeper
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# extender: a second kube-scheduler asks slicekeeper. gates: slicekeeper pins pods for the cluster's own.
# observe: it changes nothing, and only reports.
mode: extender
schedulerName: slicekeeper
# Warn instead of refusing.
audit: false
# Accelerators to add to the built-in catalogue, in the format of a --catalog file.
catalog: {}

placement:
  preemption: true
  sliceManagement: true
  evictIncomplete: false
  bindTimeout: 1m
  incompleteAfter: 10m
  starvationAfter: 1m
  sliceIdle: 1m
  sliceTimeout: 5m
  reservationLead: 1h
  # 0 turns it off.
  restartGrace: 2m
  # Or "off".
  moveAfter: 2m
  # The longest that a borrower's disruption budget or grace period holds up a guarantee or a reservation.
  maxGrace: 1h
  # Ask the cluster autoscaler for each slice that a gang lacks.
  provision: false
  # Empty means best-effort atomic scale-up.
  provisionClass: ""

# How long the record of each run is kept, or "off".
history: 30d

server:
  address: 0.0.0.0
  # A private GKE control plane reaches only 443 and 10250 unless a firewall rule is added.
  port: 10250
  # Long enough for the API server to see that a stopping pod has left the Service.
  drainDelaySeconds: 10
  logFormat: json
  logLevel: info
  resources:
    requests: {cpu: 100m, memory: 128Mi}

# The Service for admission and metrics.
service:
  port: 443
  clusterIP: ""

webhook:
  # With Ignore, TPU pods created while slicekeeper is down are scheduled without it.
  failurePolicy: Fail
  timeoutSeconds: 10
  # A label selector. Pods in other namespaces are left to their own scheduler.
  namespaceSelector: {}

# The kube-scheduler sidecar of extender mode.
scheduler:
  enabled: true
  image:
    repository: registry.k8s.io/kube-scheduler
    # Empty means the cluster's version, which `helm template` must be told.
    tag: ""
    pullPolicy: IfNotPresent
  qps: 500
  burst: 1000
  # Its GOGC. Checking every node for every pod makes much garbage, so it trades memory for CPU.
  gcPercent: 300
  resources:
    requests: {cpu: 200m, memory: 256Mi}

# For extender mode without the sidecar.
extender:
  # The PEM certificate of the CA that signed your scheduler's client certificate.
  clientCA: ""
  service:
    port: 443
    clusterIP: ""

tls:
  # generated, certManager or secret.
  source: generated
  # For certManager. Empty makes a CA of the chart's own.
  issuerRef: {}
  # For secret: one that holds tls.crt, tls.key and ca.crt.
  secretName: ""
  # For secret, where Helm can't read it (helm template, Argo CD): its ca.crt, as PEM.
  caBundle: ""

# Keeps slicekeeper's requests out of the API server's queues for ordinary service accounts.
flowSchema:
  enabled: true
  # An existing PriorityLevelConfiguration. This one is kube-scheduler's.
  priorityLevel: workload-high

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# For GKE's managed Prometheus.
podMonitoring:
  enabled: false
  interval: 30s
  # On Autopilot, gke-gmp-system.
  collectorNamespace: gmp-system

# The Grafana dashboard, as a ConfigMap.
dashboard:
  enabled: false
  # Empty means grafana_dashboard: "1", which Grafana's sidecar looks for.
  labels: {}

# The alerts of docs/monitoring.md.
prometheusRule:
  enabled: false
  labels: {}
  idleSeconds: 900
  waitSeconds: 3600
  certificateSeconds: 1209600

# Run `slicekeeper ungate` after uninstalling, and after changing to observe mode.
ungateOnDelete: true

replicas: 2
# Empty creates a class that outranks every workload, so that none preempts the server.
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}
