# What the binary and the chart of the first release, commit 7aacca7, offered. Never edit this file.

# From each command's help, with a sample for each value.
arguments:
  serve:
    - --listen=127.0.0.1:10250
    - --tls-cert=x
    - --tls-key=x
    - --client-ca=x
    - --kubeconfig=x
    - --catalog=x
    - --audit
    - --mode=extender
    - --mode=gates
    - --drain-delay=90s
    - --log-format=json
    - --log-format=text
    - --scheduler-lease=a/b
    - --lease=a/b
    - --identity=x
    - --label-decider
    - --scheduler-name=x
    - --no-preemption
    - --no-slice-management
    - --evict-incomplete
    - --bind-timeout=90s
    - --incomplete-after=90s
    - --starvation-after=90s
    - --slice-idle=90s
    - --slice-timeout=90s
    - --reservation-lead=90s
  scheduler-config:
    - --url=https://127.0.0.1:10250
    - --ca-file=x
    - --scheduler-name=x
    - --lease=a/b
    - --kubeconfig=x
    - --cert-file=x
    - --key-file=x
    - --qps=4
    - --burst=4
  status:
    - --kubeconfig=x
    - --context=x
    - --namespace=x
    - -n=x
    - --server-flags=--no-preemption
    - --all-namespaces
    - -A
    - --watch
    - -w
    - --output=text
    - --output=json
    - -o=text
  explain:
    - job/train
    - --filename=x
    - -f=x
    - --catalog=x
    - --kubeconfig=x
    - --context=x
    - --namespace=x
    - -n=x
    - --server-flags=--no-preemption
    - --output=text
    - --output=json
    - -o=text
  check:
    - job.yaml
    - "-"
    - --show-injected
    - --mode=extender
    - --mode=gates
    - --catalog=x
    - --output=text
    - --output=json
    - -o=text
  fleet:
    - sweep
    - --image=x
    - --tasks=4
    - --task-file=x
    - --accelerator=x
    - --machine=x
    - --chips=4
    - --cpu=8
    - --memory=8Gi
    - --concurrency=4
    - --retries=4
    - --namespace=x
    - -n=x
    - --catalog=x
    - --output=text
    - --output=json
    - -o=text
  ungate:
    - --kubeconfig=x
    - --context=x
    - --namespace=x
    - -n=x
    - --scheduler-name=x
    - --dry-run
    - --output=text
    - --output=json
    - -o=text
  completions:
    - bash
    - elvish
    - fish
    - powershell
    - zsh

# From /metrics: each metric's type and labels.
metrics:
  slicekeeper_requests_total: [counter, "route, verdict"]
  slicekeeper_request_duration_seconds: [histogram, "route"]
  slicekeeper_gang_wait_seconds: [histogram, ""]
  slicekeeper_preempted_gangs_total: [counter, ""]
  slicekeeper_slice_formation_seconds: [histogram, ""]
  slicekeeper_slice_failures_total: [counter, ""]
  slicekeeper_reserved_chip_seconds_total: [counter, "reservation, usage"]
  slicekeeper_decider: [gauge, ""]
  slicekeeper_certificate_expiry_timestamp_seconds: [gauge, ""]
  slicekeeper_chips: [gauge, "accelerator, topology, state"]
  slicekeeper_waiting_gangs: [gauge, "reason"]
  slicekeeper_longest_wait_seconds: [gauge, ""]
  slicekeeper_longest_idle_claim_seconds: [gauge, ""]

# The chart's values.yaml.
values:
  image:
    repository: slicekeeper
    tag: ""
    pullPolicy: IfNotPresent
  imagePullSecrets: []
  mode: extender
  schedulerName: slicekeeper
  audit: false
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
  server:
    address: 0.0.0.0
    port: 10250
    drainDelaySeconds: 10
    logFormat: json
    logLevel: info
    resources:
      requests: {cpu: 100m, memory: 128Mi}
  service:
    port: 443
    clusterIP: ""
  webhook:
    failurePolicy: Fail
    timeoutSeconds: 10
  scheduler:
    enabled: true
    image:
      repository: registry.k8s.io/kube-scheduler
      tag: ""
      pullPolicy: IfNotPresent
    qps: 500
    burst: 1000
    gcPercent: 300
    resources:
      requests: {cpu: 200m, memory: 256Mi}
  extender:
    clientCA: ""
    service:
      port: 443
      clusterIP: ""
  tls:
    source: generated
    issuerRef: {}
    secretName: ""
    caBundle: ""
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
    idleSeconds: 900
    waitSeconds: 3600
    certificateSeconds: 1209600
  ungateOnDelete: true
  replicas: 2
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podLabels: {}
  podAnnotations: {}
