{{- if .Values.prometheusRule.enabled }}
{{- $rule := .Values.prometheusRule }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ include "slicekeeper.name" . }}
  labels:
    {{- merge (include "slicekeeper.labels" . | fromYaml) $rule.labels | toYaml | nindent 4 }}
spec:
  groups:
    - name: slicekeeper
      # No rule keeps a replica's labels, so a change of decider does not restart an alert.
      rules:
        - alert: SlicekeeperNoDecider
          expr: absent(slicekeeper_decider == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No slicekeeper replica is placing TPU pods.
            description: Read the logs of slicekeeper's pods, and check that Prometheus scrapes them.
        - alert: SlicekeeperDegraded
          expr: max by (resource) (slicekeeper_degraded {cause!="missing"})
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: slicekeeper cannot use a kind of object, so a feature is off.
            description: Run `slicekeeper status`, whose notes say what is off.
        - alert: SlicekeeperSliceIdle
          expr: max(slicekeeper_longest_idle_claim_seconds) > {{ int $rule.idleSeconds }}
          labels: {severity: warning}
          annotations:
            summary: A TPU slice is held by a gang that does not fill it.
            description: Run `slicekeeper status -A`, and look for a holder that is not running.
        - alert: SlicekeeperLongWait
          expr: max(slicekeeper_longest_wait_seconds) > {{ int $rule.waitSeconds }}
          labels: {severity: warning}
          annotations:
            summary: A gang has waited long for a TPU slice.
            description: Run `slicekeeper status -A`, then `slicekeeper explain` on the oldest gang.
        {{- if eq (include "slicekeeper.scheduler" .) "sidecar" }}
        {{- $tag := include "slicekeeper.schedulerTag" . }}
        {{- with regexFind "^v?1[.][0-9]+" $tag }}
        - alert: SlicekeeperSchedulerBehind
          expr: max(slicekeeper_kubernetes_minor_version) > {{ splitList "." . | last }}
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: {{ printf "The cluster has been upgraded past slicekeeper's kube-scheduler %s." $tag | quote }}
            description: Upgrade the chart with scheduler.image.tag empty, before the cluster's next upgrade leaves it unsupported.
        {{- end }}
        {{- end }}
        - alert: SlicekeeperCertificateExpiring
          expr: min(slicekeeper_certificate_expiry_timestamp_seconds) - time() < {{ int $rule.certificateSeconds }}
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: slicekeeper's certificate is about to expire.
            description: Renew it. Once it expires, the API server cannot call the webhooks.
{{- end }}
