# Whoever may view a namespace may read its runs. No tenant may write them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "slicekeeper.clusterMetadata" (list . "-runs") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [slicekeeper.io], resources: [tpuruns, tpuusages], verbs: [get, list, watch]}
