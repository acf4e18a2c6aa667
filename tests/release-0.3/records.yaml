# Records in the form that release 0.3 stores: one of each phase, and every field at least once.
- apiVersion: slicekeeper.io/v1alpha1
  kind: TpuRun
  metadata: {namespace: vision, name: night-8f2c1a07d3, labels: {}}
  spec:
    workload: job/night
    workloadKey: vision/0b6f3c1e-54d2-4f0a-9c57-1d2e3f4a5b6c
    submitter: alice
    queue: vision
    accelerator: tpu-v6e-slice
    topology: 4x4
    chips: 16
    hosts: 4
    priority: 100
    maxRunSeconds: 21600
  status:
    phase: Ended
    submitted: "2020-01-01T00:00:00Z"
    started: "2020-01-01T01:00:00Z"
    start: 2020-01-01 01:00 UTC
    ended: "2020-01-01T03:00:00Z"
    cause: Preempted
    stoppedFor: queue speech
    slices: [pool-1]
    chipSeconds:
      - {at: "2020-01-01T01:00:00Z", used: 0, borrowed: 0}
      - {at: "2020-01-01T03:00:00Z", used: 115200, borrowed: 28800}
    interruptedChipSeconds: 115200
- apiVersion: slicekeeper.io/v1alpha1
  kind: TpuRun
  metadata: {namespace: vision, name: night-d41b7e90c2, labels: {slicekeeper.io/open: "true"}}
  spec:
    workload: job/night
    workloadKey: vision/0b6f3c1e-54d2-4f0a-9c57-1d2e3f4a5b6c
    submitter: alice
    chips: 16
    hosts: 4
    priority: 100
  status:
    phase: Waiting
    submitted: "2020-01-01T03:00:00Z"
    queuedSince: "2020-01-01T00:00:00Z"
    position: 2
    reason: Busy
    message: every usable slice is in use
    advice: Wait for a holder to end, or add a slice.
    expectedStart: "2020-01-01T05:30:00Z"
    certainty: About
    start: ~2020-01-01 05:30 UTC
    quota: {used: 8, guaranteed: 12, limit: 64}
- apiVersion: slicekeeper.io/v1alpha1
  kind: TpuRun
  metadata: {namespace: vision, name: sweep-03c9e1b7aa, labels: {slicekeeper.io/open: "true"}}
  spec:
    workload: job/sweep
    workloadKey: vision/7a1d9e44-0c3b-4b8e-8f21-6c5d4e3f2a1b
    submitter: bob
    chips: 8
    hosts: 2
    priority: 0
    sweep: {tasks: 100, parallelism: 2, hostsPerTask: 1}
  status:
    phase: Running
    submitted: "2020-01-01T01:00:00Z"
    started: "2020-01-01T01:00:00Z"
    stopping: Moved
    stoppedParts: 1
    slices: [small-0, small-1]
    chipSeconds:
      - {at: "2020-01-01T01:00:00Z", used: 0, borrowed: 0}
      - {at: "2020-01-01T02:00:00Z", used: 28800, borrowed: 0}
    holds: {used: 8, borrowed: 0}
    interruptedChipSeconds: 3600
    noStart: it is not waiting for a holder to end
- apiVersion: slicekeeper.io/v1alpha1
  kind: TpuRun
  metadata: {namespace: vision, name: total-2019-12-31-5e0c77a1b4d2f698, labels: {}}
  spec: {workload: "(various)", workloadKey: "", submitter: alice, queue: vision, chips: 0, hosts: 0, priority: 0}
  status:
    phase: Total
    submitted: "2019-12-31T00:00:00Z"
    ended: "2019-12-31T10:00:00Z"
    chipSeconds:
      - {at: "2019-12-31T00:00:00Z", used: 0, borrowed: 0}
      - {at: "2019-12-31T10:00:00Z", used: 360000, borrowed: 0}
    runs: 40
    replaces: [tiny-0a1b2c3d4e]
- apiVersion: slicekeeper.io/v1alpha1
  kind: TpuUsage
  metadata: {name: "2020-01-01", labels: {}}
  spec:
    periods:
      - from: "2020-01-01T03:00:00Z"
        to: "2020-01-01T04:00:00Z"
        chipSeconds: {running: 72000, starting: 3600, heldEmpty: 7200, reserved: 10800, broken: 14400, free: 18000, unknown: 3600}
    chips: {running: 8, starting: 0, heldEmpty: 0, reserved: 16, broken: 4, free: 8, unknown: 0}
    recordedUntil: "2020-01-01T04:00:00Z"
