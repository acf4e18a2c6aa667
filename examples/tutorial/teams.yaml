# Two teams that are each guaranteed 16 chips, which is one 4x4 slice. docs/tutorial.md uses this folder.
apiVersion: v1
kind: Namespace
metadata: {name: red}
---
apiVersion: v1
kind: Namespace
metadata: {name: blue}
---
apiVersion: slicekeeper.io/v1alpha1
kind: TpuQueue
metadata: {name: red}
spec:
  namespaces: [red]
  quotas:
    - {accelerator: tpu-v5-lite-podslice, guaranteed: 16}
  minRun: 0s # By default, a borrower is spared for its first 10 minutes.
---
apiVersion: slicekeeper.io/v1alpha1
kind: TpuQueue
metadata: {name: blue}
spec:
  namespaces: [blue]
  quotas:
    - {accelerator: tpu-v5-lite-podslice, guaranteed: 16}
  minRun: 0s
