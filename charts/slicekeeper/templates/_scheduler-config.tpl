{{/* What `slicekeeper scheduler-config` prints. A test keeps the two equal. */}}
{{- define "slicekeeper.schedulerConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  qps: {{ int .Values.scheduler.qps }}
  burst: {{ int .Values.scheduler.burst }}
{{- /* A tag that is no version may be of a scheduler that serves each back-off in full. */}}
{{- $version := regexFind "^v?[0-9]+\\.[0-9]+" (toString (include "slicekeeper.schedulerTag" .)) | default "0.0" }}
podMaxBackoffSeconds: {{ ternary 60 10 (semverCompare ">=1.34" $version) }}
leaderElection:
  leaderElect: true
  resourceNamespace: {{ .Release.Namespace | quote }}
  resourceName: {{ include "slicekeeper.name" . }}
profiles:
  - schedulerName: {{ .Values.schedulerName | quote }}
    percentageOfNodesToScore: 100
    pluginConfig:
      - {name: DefaultPreemption, args: {minCandidateNodesPercentage: 100}}
extenders:
  - urlPrefix: https://{{ include "slicekeeper.hostPort" (list (include "slicekeeper.localAddress" .) .Values.server.port) }}
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 10
    enableHTTPS: true
    tlsConfig:
      caFile: /etc/slicekeeper/ca/ca.crt
    nodeCacheCapable: true
    managedResources:
      - name: google.com/tpu
        ignoredByScheduler: false
    ignorable: false
{{- end }}
