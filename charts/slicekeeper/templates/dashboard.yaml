{{- /* Values reused from release 0.1 lack this key. */}}
{{- if (.Values.dashboard).enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ include "slicekeeper.name" . }}-dashboard
  labels:
    {{- $labels := .Values.dashboard.labels | default (dict "grafana_dashboard" "1") }}
    {{- merge (include "slicekeeper.labels" . | fromYaml) $labels | toYaml | nindent 4 }}
data:
  slicekeeper.json: |
    {{- .Files.Get "dashboards/slicekeeper.json" | trim | nindent 4 }}
{{- end }}
