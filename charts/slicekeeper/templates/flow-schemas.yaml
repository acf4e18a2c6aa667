{{- if (.Values.flowSchema).enabled }}
{{- $account := dict "namespace" .Release.Namespace "name" (include "slicekeeper.name" .) }}
{{- $subjects := list (dict "kind" "ServiceAccount" "serviceAccount" $account) | toJson }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  {{- include "slicekeeper.clusterMetadata" (list . "-lease") | nindent 2 }}
spec:
  # A renewal that queued behind a burst of writes would cost the decider its term.
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 849
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects: {{ $subjects }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [{{ quote .Release.Namespace }}]
          verbs: [create, get, update]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  {{- include "slicekeeper.clusterMetadata" (list . "") | nindent 2 }}
spec:
  priorityLevelConfiguration: {name: {{ .Values.flowSchema.priorityLevel | default "workload-high" | quote }}}
  # Ahead of the cluster's own schemas for service accounts, which start at 900.
  matchingPrecedence: 850
  # Writes that wait for one tenant's webhook then queue apart from the others.
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects: {{ $subjects }}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
{{- end }}
