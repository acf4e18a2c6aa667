{{- /* Values reused from release 0.1 lack this key. */}}
{{- if (.Values.podMonitoring).enabled }}
{{- $name := include "slicekeeper.name" . }}
{{- $ca := include "slicekeeper.caBundle" . }}
{{- /* Where Helm knows the CA, the collectors get a copy of it, and can't read the server's key. */}}
{{- $secret := ternary (include "slicekeeper.tlsSecret" .) (print $name "-metrics") (empty $ca) }}
apiVersion: monitoring.googleapis.com/v1
kind: PodMonitoring
metadata:
  {{- include "slicekeeper.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "slicekeeper.releaseSelector" . | nindent 6 }}
  endpoints:
    - port: {{ int .Values.server.port }}
      scheme: https
      interval: {{ .Values.podMonitoring.interval | default "30s" }}
      tls:
        serverName: {{ $name }}.{{ .Release.Namespace }}.svc
        ca:
          secret: {name: {{ quote $secret }}, key: ca.crt}
{{- with $ca }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "slicekeeper.metadata" (list $ "-metrics") | nindent 2 }}
data:
  ca.crt: {{ . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "slicekeeper.metadata" (list . "-metrics") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ quote $secret }}]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "slicekeeper.metadata" (list . "-metrics") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-metrics}
subjects:
  - kind: ServiceAccount
    namespace: {{ .Values.podMonitoring.collectorNamespace | default "gmp-system" | quote }}
    name: collector
{{- end }}
