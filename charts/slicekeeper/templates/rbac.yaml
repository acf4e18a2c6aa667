{{- $name := include "slicekeeper.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "slicekeeper.metadata" (list . "") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "slicekeeper.clusterMetadata" (list . "") | nindent 2 }}
rules:
  # What placement reads.
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, resourcequotas]
    verbs: [list, watch]
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  - {apiGroups: [accelerator.gke.io], resources: [slices], verbs: [list, watch]}
  - {apiGroups: [slicekeeper.io], resources: [tpuqueues, tpureservations], verbs: [list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs], verbs: [list, watch]}
  {{- if ne .Values.mode "observe" }}
  # What it writes.
  - {apiGroups: [""], resources: [pods, pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events, pods/eviction], verbs: [create]}
  - {apiGroups: [slicekeeper.io], resources: [tpuqueues/status, tpureservations/status], verbs: [patch]}
  {{- if .Values.placement.sliceManagement }}
  - {apiGroups: [accelerator.gke.io], resources: [slices], verbs: [create, delete]}
  {{- end }}
  # To requeue a workload by suspending it.
  - {apiGroups: [batch], resources: [jobs, jobs/status], verbs: [patch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [patch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [patch]}
  # To end a borrower that has outstayed --max-grace.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  {{- if .Values.placement.provision }}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [create, delete]}
  {{- end }}
  # To follow a run's owners to whoever submitted it.
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get]}
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [get]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get]}
  - {apiGroups: [pathways-job.pathways.domain], resources: [pathwaysjobs], verbs: [get]}
  - {apiGroups: [ray.io], resources: [rayclusters, raycronjobs, rayjobs, rayservices], verbs: [get]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get]}
  # To record whom a slice is kept for, where tenants can't write, and to keep it from scale-down.
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
  # The record of runs, which an observer keeps too.
  - {apiGroups: [slicekeeper.io], resources: [tpuruns, tpuusages], verbs: [list, create, patch, delete]}
  # To see which runs `slicekeeper top` has put first.
  - {apiGroups: [slicekeeper.io], resources: [tpuruns], verbs: [watch]}
  # To know its own writes at admission.
  - {apiGroups: [authentication.k8s.io], resources: [selfsubjectreviews], verbs: [create]}
{{- $roles := dict "" $name }}
{{- if eq (include "slicekeeper.scheduler" .) "sidecar" }}
{{- /* The cluster's own roles match its scheduler's version; a copy would lag each new API group. */}}
{{- $roles = merge $roles (dict "-scheduler" "system:kube-scheduler" "-volumes" "system:volume-scheduler") }}
{{- end }}
{{- range $suffix, $role := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "slicekeeper.clusterMetadata" (list $ $suffix) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
{{ include "slicekeeper.subjects" (list $ "") }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "slicekeeper.metadata" (list . "") | nindent 2 }}
rules:
  # RBAC can't limit a create by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    # The second records the namespaces in which pods' marks can be trusted.
    resourceNames: [{{ $name }}, {{ $name }}-scope]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "slicekeeper.metadata" (list . "") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
{{ include "slicekeeper.subjects" (list . "") }}
