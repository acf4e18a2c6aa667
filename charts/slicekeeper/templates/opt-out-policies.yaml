{{- /*
While slicekeeper is down, a pod that opts out must be admitted if no queue or reservation governs its
accelerator, and refused if one does. Only the API server is there to tell, so these policies repeat
that one rule of the webhook's. They are evaluated only for pods that have the label.
*/}}
{{- if and (ne .Values.mode "observe") (not .Values.audit) (eq .Values.webhook.failurePolicy "Fail") }}
{{- $accelerators := dict
  "TpuQueue" "params.spec.?quotas.orValue([]).map(quota, quota.accelerator)"
  "TpuReservation" "params.?status.?phase.orValue('') == 'Expired' ? [] : [params.spec.accelerator]" }}
{{- range $kind, $named := $accelerators }}
{{- $suffix := printf "-%ss" (lower $kind) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "slicekeeper.clusterMetadata" (list $ $suffix) | nindent 2 }}
spec:
  # Otherwise it would refuse valid pods while the CRD is missing, or the API server has just started.
  failurePolicy: Ignore
  paramKind: {apiVersion: slicekeeper.io/v1alpha1, kind: {{ $kind }}}
  matchConstraints:
    {{- include "slicekeeper.namespaces" $ | nindent 4 }}
        - {key: slicekeeper.io/ignore, operator: NotIn, values: ["true"]}
    objectSelector:
      matchLabels: {slicekeeper.io/ignore: "true"}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: a-tpu-pod-opts-out
      expression: >-
        {{ include "slicekeeper.optsOut" $ }} &&
        !request.userInfo.username.startsWith('system:node:') &&
        {{- include "slicekeeper.asksForTpu" "object.?spec" | nindent 8 }}
  variables:
    - {name: key, expression: "'cloud.google.com/gke-tpu-accelerator'"}
    - {name: named, expression: {{ quote $named }}}
    - name: terms
      expression: >-
        object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution
        .?nodeSelectorTerms.orValue([])
    - name: withinReach
      expression: >-
        variables.named.filter(accelerator, object.spec.?nodeSelector[?variables.key].hasValue()
        ? object.spec.nodeSelector[variables.key] == accelerator
        : size(variables.terms) == 0 || variables.terms.exists(term,
        term.?matchExpressions.orValue([]).all(rule, rule.key != variables.key || rule.operator == 'Exists' ||
        rule.operator == (accelerator in rule.?values.orValue([]) ? 'In' : 'NotIn'))))
  validations:
    - expression: size(variables.withinReach) == 0
      reason: Forbidden
      messageExpression: >-
        'metadata.labels[slicekeeper.io/ignore]: the pod could run on ' + string(variables.withinReach[0]) +
        ', which a queue or a reservation governs, so slicekeeper must place it; remove this label, ' +
        'or have an administrator exempt the namespace'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "slicekeeper.clusterMetadata" (list $ $suffix) | nindent 2 }}
spec:
  policyName: {{ include "slicekeeper.name" $ }}{{ $suffix }}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
{{- end }}
{{- end }}
