{{- $name := include "slicekeeper.name" . }}
{{- $scheduler := include "slicekeeper.scheduler" . }}
{{- $port := int .Values.server.port }}
{{- $local := include "slicekeeper.localAddress" . }}
{{- /* Beside the default port, this is kube-scheduler's usual 10259. */}}
{{- $schedulerPort := add $port (ternary 9 -9 (lt $port 65527)) }}
{{- /*
A pod is Ready only if all its containers run. If the sidecar's image can't be pulled, as on private
nodes without NAT, no replica would answer admission, and every TPU pod would be refused. So one more
replica has no sidecar, and never decides. In other modes its Deployment is empty and not absent, since
`kubectl apply` would leave it running, to hand pods to a scheduler that has gone.
*/}}
{{- $spares := ternary (min 1 (int .Values.replicas)) 0 (eq $scheduler "sidecar") }}
{{- range $component := list "server" "admission" }}
{{- with $ }}
{{- $decides := eq $component "server" }}
{{- $hasSidecar := and $decides (eq $scheduler "sidecar") }}
{{- $selector := set (include "slicekeeper.releaseSelector" . | fromYaml) "app.kubernetes.io/component" $component }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "slicekeeper.metadata" (list . (ternary "" "-admission" $decides)) | nindent 2 }}
    app.kubernetes.io/component: {{ $component }}
spec:
  replicas: {{ ternary (int .Values.replicas) $spares $decides }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (deepCopy $selector) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* The catalogue, and the sidecar's configuration and CA, are read only at start. */}}
        {{- $config := include (print .Template.BasePath "/configmap.yaml") . }}
        {{- $ca := ternary (include "slicekeeper.caBundle" .) "" (eq $scheduler "sidecar") }}
        {{- $container := ternary "slicekeeper" $component $decides }}
        {{- $own := dict "checksum/config" (print $config $ca | sha256sum) "kubectl.kubernetes.io/default-container" $container }}
        {{- merge $own .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: {{ add .Values.server.drainDelaySeconds 20 }}
      priorityClassName: {{ .Values.priorityClassName | default $name | quote }}
      {{- include "slicekeeper.podSettings" . | nindent 6 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- toYaml $selector | nindent 14 }}
        {{- end }}
      containers:
        - name: {{ $container }}
          {{- include "slicekeeper.containerSettings" (list .Values.image .Chart.AppVersion) | nindent 10 }}
          command: [slicekeeper]
          args:
            - serve
            - --listen={{ include "slicekeeper.hostPort" (list .Values.server.address $port) }}
            - --tls-cert=/etc/slicekeeper/tls/tls.crt
            - --tls-key=/etc/slicekeeper/tls/tls.key
            - --mode={{ .Values.mode }}
            - --scheduler-name={{ .Values.schedulerName }}
            {{- with .Values.webhook.namespaceSelector }}
            - {{ print "--namespace-selector=" (toJson .) | quote }}
            {{- end }}
            {{- /* One Lease for every mode, so that a rollout that changes it has one decider. */}}
            - --{{ ternary "scheduler-lease" "lease" (eq $scheduler "sidecar") }}={{ .Release.Namespace }}/{{ $name }}
            {{- if $hasSidecar }}
            - --scheduler-health={{ include "slicekeeper.hostPort" (list $local $schedulerPort) }}
            {{- else if eq $scheduler "external" }}
            - --label-decider
            - --client-ca=/etc/slicekeeper/config/client-ca.crt
            {{- end }}
            {{- if .Values.catalog }}
            - --catalog=/etc/slicekeeper/config/catalog.yaml
            {{- end }}
            {{- if .Values.audit }}
            - --audit
            {{- end }}
            {{- if hasKey .Values "history" }}
            - --history={{ toString .Values.history | replace "false" "off" }}
            {{- end }}
            - --drain-delay={{ int .Values.server.drainDelaySeconds }}s
            - --log-format={{ .Values.server.logFormat }}
            {{- with .Values.placement }}
            {{- if not .preemption }}
            - --no-preemption
            {{- end }}
            {{- if not .sliceManagement }}
            - --no-slice-management
            {{- end }}
            {{- if .evictIncomplete }}
            - --evict-incomplete
            {{- end }}
            - --bind-timeout={{ .bindTimeout }}
            - --incomplete-after={{ .incompleteAfter }}
            - --starvation-after={{ .starvationAfter }}
            - --slice-idle={{ .sliceIdle }}
            - --slice-timeout={{ .sliceTimeout }}
            - --reservation-lead={{ .reservationLead }}
            {{- /* The values that Helm stored for an earlier release lack these. */}}
            {{- if hasKey . "restartGrace" }}
            - --restart-grace={{ .restartGrace }}
            {{- end }}
            {{- if hasKey . "moveAfter" }}
            {{- /* YAML reads a bare off as false. */}}
            - --move-after={{ toString .moveAfter | replace "false" "off" }}
            {{- end }}
            {{- if hasKey . "maxGrace" }}
            - --max-grace={{ .maxGrace }}
            {{- end }}
            {{- if and .provision (ne $.Values.mode "observe") }}
            - --provision
            {{- end }}
            {{- with .provisionClass }}
            - --provision-class={{ . }}
            {{- end }}
            {{- end }}
          env:
            - {name: RUST_LOG, value: {{ .Values.server.logLevel | quote }}}
          ports:
            - {name: {{ include "slicekeeper.portName" . }}, containerPort: {{ $port }}}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: {{ $port }}, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {scheme: HTTPS, port: {{ $port }}, path: /healthz}
            periodSeconds: 10
            timeoutSeconds: 5
          resources: {{ toJson .Values.server.resources }}
          volumeMounts:
            - {name: tls, mountPath: /etc/slicekeeper/tls, readOnly: true}
            - {name: config, mountPath: /etc/slicekeeper/config, readOnly: true}
        {{- if $hasSidecar }}
        - name: kube-scheduler
          {{- $version := include "slicekeeper.schedulerTag" . }}
          {{- include "slicekeeper.containerSettings" (list .Values.scheduler.image $version) | nindent 10 }}
          command: [kube-scheduler]
          args:
            - --config=/etc/slicekeeper/config/scheduler.yaml
            {{- /* The port is for the server's health check, which shows no credentials. */}}
            - {{ print "--bind-address=" $local | quote }}
            - --secure-port={{ $schedulerPort }}
            - --authentication-skip-lookup
          env:
            - {name: GOGC, value: "{{ int .Values.scheduler.gcPercent }}"}
          # It fails if either container hangs. Beside a hung server, the scheduler must give up the Lease.
          livenessProbe:
            httpGet: {scheme: HTTPS, port: {{ $port }}, path: /healthz/scheduler}
            periodSeconds: 10
            timeoutSeconds: 5
          resources: {{ toJson .Values.scheduler.resources }}
          volumeMounts:
            - {name: ca, mountPath: /etc/slicekeeper/ca, readOnly: true}
            - {name: config, mountPath: /etc/slicekeeper/config, readOnly: true}
        {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: tls
          secret:
            secretName: {{ include "slicekeeper.tlsSecret" . | quote }}
        {{- if $hasSidecar }}
        - name: ca
          secret:
            secretName: {{ include "slicekeeper.tlsSecret" . | quote }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
{{- end }}
{{- end }}
