{{/* Takes the root and a Service's values. */}}
{{- define "slicekeeper.servicePorts" -}}
{{- with (last .).clusterIP -}}
clusterIP: {{ quote . }}
{{ end -}}
ports:
  - {name: https, port: {{ int (last .).port }}, targetPort: {{ include "slicekeeper.portName" (first .) }}}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "slicekeeper.metadata" (list . "") | nindent 2 }}
    app.kubernetes.io/component: server
spec:
  {{- include "slicekeeper.servicePorts" (list . .Values.service) | nindent 2 }}
  # The hook's pod has these labels too, but not the port.
  selector:
    {{- include "slicekeeper.releaseSelector" . | nindent 4 }}
{{- if eq (include "slicekeeper.scheduler" .) "external" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "slicekeeper.metadata" (list . "-extender") | nindent 2 }}
spec:
  {{- include "slicekeeper.servicePorts" (list . .Values.extender.service) | nindent 2 }}
  selector:
    {{- include "slicekeeper.selector" . | nindent 4 }}
    slicekeeper.io/decider: "true"
{{- end }}
