{{- if ne .Values.mode "observe" }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "slicekeeper.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: pods.slicekeeper.io
    # A later webhook may add a TPU container or a selector.
    reinvocationPolicy: IfNeeded
    {{- include "slicekeeper.webhook" (list . "/mutate") | nindent 4 }}
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    {{- include "slicekeeper.tpuPods" (list . "pods" "CREATE") | nindent 4 }}

  # It names who created a workload. That is not worth an outage, so it fails open. An opt-out label
  # exempts nothing, or it would let a tenant sign with another's name.
  - name: submitter.slicekeeper.io
    {{- include "slicekeeper.mandatoryWebhook" (list . "/mutate") | nindent 4 }}
    failurePolicy: Ignore
    {{- include "slicekeeper.workloads" . | nindent 4 }}
    matchConditions:
      {{- $submitter := "metadata.?annotations[?'slicekeeper.io/submitter']" }}
      - name: creates-or-signs-a-tpu-workload
        expression: >-
          oldObject != null ? object.{{ $submitter }} != oldObject.{{ $submitter }} :
          object.{{ $submitter }}.hasValue() ||
          {{- include "slicekeeper.mayAskForTpu" . | nindent 10 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "slicekeeper.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: pods.slicekeeper.io
    {{- include "slicekeeper.webhook" (list . "/validate") | nindent 4 }}
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    {{- include "slicekeeper.tpuPods" (list . "pods" "CREATE") | nindent 4 }}
  {{- $others := printf "request.userInfo.username != 'system:serviceaccount:%s:%s'" .Release.Namespace (include "slicekeeper.name" .) }}
  {{- $protected := "['slicekeeper.io/hold', 'slicekeeper.io/pin', 'slicekeeper.io/deadline', 'slicekeeper.io/untracked', 'slicekeeper.io/eviction-asked']" }}
  {{- $sets := include "slicekeeper.isMarked" . }}
  {{- $changes := printf "%s.exists(key, object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key])" (replace "]" ", 'slicekeeper.io/submitter']" $protected) }}

  # An opt-out label can be removed later, so it exempts nothing here. A write that leaves these
  # annotations alone, such as removing a finalizer, must work while slicekeeper is down.
  - name: annotations.slicekeeper.io
    {{- include "slicekeeper.mandatoryWebhook" (list . "/validate") | nindent 4 }}
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    {{- include "slicekeeper.tpuPods" (list . "pods, pods/status" "UPDATE" $others $changes) | nindent 4 }}

  # The same for the new pods that the first webhook skips. A selector costs the API server almost
  # nothing, while each webhook's conditions cost it a copy of the pod.
  - name: opted-out-pods.slicekeeper.io
    {{- include "slicekeeper.mandatoryWebhook" (list . "/validate") | nindent 4 }}
    objectSelector:
      matchLabels: {slicekeeper.io/ignore: "true"}
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    {{- include "slicekeeper.tpuPods" (list . "pods" "CREATE" $others $sets) | nindent 4 }}
  - name: opted-out-namespaces.slicekeeper.io
    {{- include "slicekeeper.mandatoryWebhook" (list . "/validate") | nindent 4 }}
        - {key: slicekeeper.io/ignore, operator: In, values: ["true"]}
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    {{- include "slicekeeper.tpuPods" (list . "pods" "CREATE" $others $sets) | nindent 4 }}

  # The next two keep pods from getting around a queue or a reservation. They can't tell whether the
  # cluster has any, and without one an outage must hold none of these writes up, so they fail open.
  # While slicekeeper is down, the policies of opt-out-policies.yaml stand in for the first, and
  # governed-pods for the second.
  - name: opt-outs.slicekeeper.io
    {{- include "slicekeeper.mandatoryWebhook" (list . "/validate") | nindent 4 }}
        - {key: slicekeeper.io/ignore, operator: NotIn, values: ["true"]}
    objectSelector:
      matchLabels: {slicekeeper.io/ignore: "true"}
    failurePolicy: Ignore
    {{- include "slicekeeper.tpuPods" (list . "pods, pods/status" "CREATE, UPDATE" (include "slicekeeper.optsOut" .)) | nindent 4 }}
  {{- $reroutes := include "slicekeeper.reroutes" . }}
  {{- $changesRun := "object.metadata.?annotations[?'slicekeeper.io/max-run'] != oldObject.metadata.?annotations[?'slicekeeper.io/max-run']" }}
  - name: edits.slicekeeper.io
    {{- include "slicekeeper.webhook" (list . "/validate") | nindent 4 }}
    failurePolicy: Ignore
    {{- include "slicekeeper.tpuPods" (list . "pods" "UPDATE" $others (printf "(%s || %s)" $changesRun $reroutes)) | nindent 4 }}

  # Whoever may edit the queues can still lift gates in an outage, as `slicekeeper ungate` does.
  {{- $isTenant := "!authorizer.group('slicekeeper.io').resource('tpuqueues').check('update').allowed()" }}
  - name: governed-pods.slicekeeper.io
    {{- include "slicekeeper.mandatoryWebhook" (list . "/validate") | nindent 4 }}
        - {key: slicekeeper.io/ignore, operator: NotIn, values: ["true"]}
    objectSelector:
      matchLabels: {slicekeeper.io/governed: "true"}
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    {{- include "slicekeeper.tpuPods" (list . "pods" "UPDATE" $others $reroutes $isTenant) | nindent 4 }}

  # A pod only names its claims, so a count of chips is judged here. Placement refuses a partial claim
  # too, so this fails open.
  - name: claims.slicekeeper.io
    {{- include "slicekeeper.webhook" (list . "/validate") | nindent 4 }}
    failurePolicy: Ignore
    rules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        resources: [resourceclaims, resourceclaimtemplates]
        operations: [CREATE]
    matchConditions:
      # A claim that is made from a template has an owner, and was judged as that template.
      - name: asks-for-tpus
        expression: >-
          (has(object.spec.spec) || !has(object.metadata.ownerReferences)) &&
          object.spec.?spec.orValue(object.spec).?devices.?requests.orValue([]).exists(r,
          r.?exactly.orValue(r).?deviceClassName.orValue('') == 'tpu.google.com')

  # It has a gang moved before a drain evicts its pods. While slicekeeper is down, evictions pass.
  - name: evictions.slicekeeper.io
    {{- include "slicekeeper.mandatoryWebhook" (list . "/evict") | replace "sideEffects: None" "sideEffects: NoneOnDryRun" | nindent 4 }}
        - {key: slicekeeper.io/ignore, operator: NotIn, values: ["true"]}
    failurePolicy: Ignore
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
    matchConditions:
      - name: is-anothers
        expression: {{ quote $others }}

  # This one only brings a pod's error forward to `kubectl apply`, so it fails open.
  - name: workloads.slicekeeper.io
    {{- include "slicekeeper.webhook" (list . "/validate") | nindent 4 }}
    failurePolicy: Ignore
    {{- include "slicekeeper.workloads" . | nindent 4 }}
    matchConditions:
      # Spares the cluster's other Deployments and Jobs a call, and a timeout if slicekeeper hangs.
      - name: may-ask-for-tpu
        expression: >-
          {{- include "slicekeeper.mayAskForTpu" . | nindent 10 }}
{{- end }}
