{{- /* The hook runs once the webhook gates no more pods. By then the server's rights are gone too. */}}
{{- define "slicekeeper.ungateRights" -}}
annotations:
  helm.sh/hook: {{ . }}
  helm.sh/hook-weight: "-1"
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}
{{- if .Values.ungateOnDelete }}
{{- $observes := eq .Values.mode "observe" }}
{{- $hook := ternary "post-upgrade,post-rollback" "post-delete" $observes }}
{{- /* The two Jobs differ, and kubectl can't change one into the other. */}}
{{- $suffix := ternary "-observe" "-ungate" $observes }}
{{- $name := print (include "slicekeeper.name" .) $suffix }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "slicekeeper.metadata" (list . $suffix) | nindent 2 }}
  {{- include "slicekeeper.ungateRights" $hook | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "slicekeeper.clusterMetadata" (list . $suffix) | nindent 2 }}
  {{- include "slicekeeper.ungateRights" $hook | nindent 2 }}
rules:
  {{- if not $observes }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ include "slicekeeper.name" . }}]
    verbs: [get]
  {{- end }}
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, patch]}
  {{- if .Values.placement.provision }}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [list, delete]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [delete]}
  {{- end }}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, patch]}
  - {apiGroups: [batch], resources: [jobs/status], verbs: [patch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, patch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "slicekeeper.clusterMetadata" (list . $suffix) | nindent 2 }}
  {{- include "slicekeeper.ungateRights" $hook | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
{{ include "slicekeeper.subjects" (list . $suffix) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "slicekeeper.metadata" (list . $suffix) | nindent 2 }}
  annotations:
    helm.sh/hook: {{ $hook }}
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
            {{- if not $observes }}
            {{- /* kubectl knows nothing of hooks, and starts this Job with the rest of the chart. */}}
            - --unless-webhook={{ include "slicekeeper.name" . }}
            {{- end }}
          resources: {{ toJson .Values.server.resources }}
{{- end }}
