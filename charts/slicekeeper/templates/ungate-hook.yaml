{{- /* After deletion the webhook gates no more pods, but the release's own rights are gone too. */}}
{{- define "slicekeeper.ungateRights" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: "-1"
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}
{{- if .Values.ungateOnDelete }}
{{- $name := print (include "slicekeeper.name" .) "-ungate" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "slicekeeper.metadata" (list . "-ungate") | nindent 2 }}
  {{- include "slicekeeper.ungateRights" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "slicekeeper.clusterMetadata" (list . "-ungate") | nindent 2 }}
  {{- include "slicekeeper.ungateRights" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, patch]}
  {{- if .Values.placement.provision }}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [list, delete]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [delete]}
  {{- end }}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, patch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "slicekeeper.clusterMetadata" (list . "-ungate") | nindent 2 }}
  {{- include "slicekeeper.ungateRights" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
{{ include "slicekeeper.subjects" (list . "-ungate") }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "slicekeeper.metadata" (list . "-ungate") | nindent 2 }}
  annotations:
    helm.sh/hook: post-delete
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 3
  # Its log lists the pods that must be recreated.
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels:
        {{- merge (include "slicekeeper.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "slicekeeper.podSettings" . | nindent 6 }}
      containers:
        - name: ungate
          {{- include "slicekeeper.containerSettings" (list .Values.image .Chart.AppVersion) | nindent 10 }}
          command: [slicekeeper]
          args:
            - ungate
            - --scheduler-name={{ .Values.schedulerName }}
          resources: {{ toJson .Values.server.resources }}
{{- end }}
