{{/* Short enough that every suffix still fits a 63-character name. */}}
{{- define "slicekeeper.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- ternary $name (print $name "-slicekeeper") (contains "slicekeeper" $name) | trunc 46 | trimSuffix "-" -}}
{{- end }}

{{- define "slicekeeper.labels" -}}
app.kubernetes.io/name: slicekeeper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "slicekeeper.releaseSelector" -}}
app.kubernetes.io/name: slicekeeper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The replicas that may decide. */}}
{{- define "slicekeeper.selector" -}}
{{ include "slicekeeper.releaseSelector" . }}
app.kubernetes.io/component: server
{{- end }}

{{/* The metadata of a cluster-wide object. Takes the root and a suffix for the name. */}}
{{- define "slicekeeper.clusterMetadata" -}}
name: {{ include "slicekeeper.name" (first .) }}{{ last . }}
labels:
  {{- include "slicekeeper.labels" (first .) | nindent 2 }}
{{- end }}

{{/* The same for an object in the release's namespace. */}}
{{- define "slicekeeper.metadata" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "slicekeeper.clusterMetadata" . }}
{{- end }}

{{/* Which scheduler places TPU pods: "sidecar", "external" or the cluster's "default". */}}
{{- define "slicekeeper.scheduler" -}}
{{- if ne .Values.mode "extender" }}default
{{- else if .Values.scheduler.enabled }}sidecar
{{- else }}external
{{- end }}
{{- end }}

{{/*
The name of the server's port. A Service leaves out the pods that lack its target, so while the mode
changes, no observer lets half of a gang through.
*/}}
{{- define "slicekeeper.portName" -}}
{{- ternary "metrics" "https" (eq .Values.mode "observe") -}}
{{- end }}

{{/* The cluster's version as an image tag. GKE reports v1.34.3-gke.1200, and Argo CD may report v1.34. */}}
{{- define "slicekeeper.clusterVersion" -}}
{{- $reported := .Capabilities.KubeVersion.Version -}}
{{- $version := semver $reported -}}
{{- /* Told nothing, Helm reports the .0 release that it was built with. Helm 3 doesn't say which. */ -}}
{{- $built := (toJson .Capabilities.HelmVersion | fromJson).kube_client_version | default (printf "v%d.%d" $version.Major $version.Minor) -}}
{{- /* Only a real cluster's list of APIs has kinds in it. */ -}}
{{- if and (eq $reported (print $built ".0")) (not (.Capabilities.APIVersions.Has "v1/Pod")) -}}
  {{- fail (printf "%s may be Helm's own default, and kube-scheduler must match the cluster: pass its version with --kube-version or, if that is its version, set scheduler.image.tag" $reported) -}}
{{- end -}}
{{- printf "v%d.%d.%d" $version.Major $version.Minor $version.Patch -}}
{{- end }}

{{- define "slicekeeper.schedulerTag" -}}
{{- or .Values.scheduler.image.tag (include "slicekeeper.clusterVersion" .) -}}
{{- end }}

{{/* The address at which the sidecar finds the server. */}}
{{- define "slicekeeper.localAddress" -}}
{{- ternary "127.0.0.1" .Values.server.address (has .Values.server.address (list "0.0.0.0" "::")) -}}
{{- end }}

{{/* Takes an address and a port. */}}
{{- define "slicekeeper.hostPort" -}}
{{- printf (ternary "[%s]:%d" "%s:%d" (contains ":" (first .))) (first .) (int (last .)) -}}
{{- end }}

{{/* What the server's pods and the ungate hook's pod have in common. */}}
{{- define "slicekeeper.podSettings" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes image values and the tag to use if they name none. */}}
{{- define "slicekeeper.containerSettings" -}}
{{- $image := first . -}}
image: {{ printf "%s:%s" $image.repository ($image.tag | default (last .)) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "slicekeeper.subjects" -}}
subjects:
  - kind: ServiceAccount
    namespace: {{ (first .).Release.Namespace | quote }}
    name: {{ include "slicekeeper.name" (first .) }}{{ last . }}
{{- end }}
