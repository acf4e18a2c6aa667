# A change to try on fleet.yaml: the interns get a guarantee.
apiVersion: slicekeeper.io/v1alpha1
kind: TpuQueue
metadata: {name: interns}
spec:
  namespaces: [interns]
  quotas:
    - {accelerator: tpu-v6e-slice, guaranteed: 16}
