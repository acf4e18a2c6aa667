# A made-up fleet of 96 v6e chips, and the queues of its three teams. docs/simulate.md uses it.
# For a real fleet, save the output of: kubectl get nodes,tpuqueues,tpureservations -o yaml
apiVersion: v1
kind: NodeList
items:
  - metadata:
      name: train-a-0
      labels: &train-a
        cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
        cloud.google.com/gke-tpu-topology: 4x4
        cloud.google.com/gke-nodepool: train-a
    status: &four-chips {capacity: {google.com/tpu: 4}}
  - {metadata: {name: train-a-1, labels: *train-a}, status: *four-chips}
  - {metadata: {name: train-a-2, labels: *train-a}, status: *four-chips}
  - {metadata: {name: train-a-3, labels: *train-a}, status: *four-chips}
  - metadata:
      name: train-b-0
      labels: &train-b
        cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
        cloud.google.com/gke-tpu-topology: 4x4
        cloud.google.com/gke-nodepool: train-b
    status: *four-chips
  - {metadata: {name: train-b-1, labels: *train-b}, status: *four-chips}
  - {metadata: {name: train-b-2, labels: *train-b}, status: *four-chips}
  - {metadata: {name: train-b-3, labels: *train-b}, status: *four-chips}
  - metadata:
      name: train-c-0
      labels: &train-c
        cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
        cloud.google.com/gke-tpu-topology: 4x4
        cloud.google.com/gke-nodepool: train-c
    status: *four-chips
  - {metadata: {name: train-c-1, labels: *train-c}, status: *four-chips}
  - {metadata: {name: train-c-2, labels: *train-c}, status: *four-chips}
  - {metadata: {name: train-c-3, labels: *train-c}, status: *four-chips}
  - metadata:
      name: train-d-0
      labels: &train-d
        cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
        cloud.google.com/gke-tpu-topology: 4x4
        cloud.google.com/gke-nodepool: train-d
    status: *four-chips
  - {metadata: {name: train-d-1, labels: *train-d}, status: *four-chips}
  - {metadata: {name: train-d-2, labels: *train-d}, status: *four-chips}
  - {metadata: {name: train-d-3, labels: *train-d}, status: *four-chips}
  - metadata:
      name: small-0
      labels: &small
        cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
        cloud.google.com/gke-tpu-topology: 2x2
        cloud.google.com/gke-nodepool: small
    status: *four-chips
  - {metadata: {name: small-1, labels: *small}, status: *four-chips}
  - {metadata: {name: small-2, labels: *small}, status: *four-chips}
  - {metadata: {name: small-3, labels: *small}, status: *four-chips}
  - {metadata: {name: small-4, labels: *small}, status: *four-chips}
  - {metadata: {name: small-5, labels: *small}, status: *four-chips}
  - {metadata: {name: small-6, labels: *small}, status: *four-chips}
  - {metadata: {name: small-7, labels: *small}, status: *four-chips}
---
apiVersion: slicekeeper.io/v1alpha1
kind: TpuQueue
metadata: {name: research}
spec:
  namespaces: [research]
  quotas:
    - {accelerator: tpu-v6e-slice, guaranteed: 48}
---
apiVersion: slicekeeper.io/v1alpha1
kind: TpuQueue
metadata: {name: vision}
spec:
  namespaces: [vision]
  quotas:
    - {accelerator: tpu-v6e-slice, guaranteed: 32}
---
apiVersion: slicekeeper.io/v1alpha1
kind: TpuQueue
metadata: {name: interns}
spec:
  namespaces: [interns]
