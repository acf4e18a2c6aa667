# Generated from src/translate/run.rs by: SLICEKEEPER_REGENERATE=1 cargo test --test offline crd
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tpuruns.slicekeeper.io
spec:
  group: slicekeeper.io
  names:
    kind: TpuRun
    plural: tpuruns
    singular: tpurun
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.workload
      name: Workload
      type: string
    - jsonPath: .spec.submitter
      name: User
      type: string
    - jsonPath: .spec.chips
      name: Chips
      type: integer
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.position
      name: Position
      type: integer
    - jsonPath: .status.start
      name: Start
      type: string
    - jsonPath: .status.cause
      name: Cause
      type: string
    - jsonPath: .spec.queue
      name: Queue
      priority: 1
      type: string
    - jsonPath: .status.message
      name: Reason
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One attempt of a TPU workload, as slicekeeper has recorded it.
        properties:
          spec:
            description: What was asked for.
            properties:
              accelerator:
                nullable: true
                type: string
              chips:
                default: 0
                description: The most chips that it has asked for at once.
                format: int64
                minimum: 0.0
                type: integer
              hosts:
                default: 0
                description: The most hosts that it has asked for at once.
                format: int64
                minimum: 0.0
                type: integer
              maxRunSeconds:
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              priority:
                default: 0
                format: int32
                type: integer
              queue:
                nullable: true
                type: string
              submitter:
                description: Who created the workload.
                nullable: true
                type: string
              sweep:
                description: Set for a Job that runs several tasks, each on a slice of its own.
                nullable: true
                properties:
                  hostsPerTask:
                    format: int64
                    minimum: 0.0
                    type: integer
                  parallelism:
                    description: The tasks that run at once.
                    format: int64
                    minimum: 0.0
                    type: integer
                  tasks:
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - hostsPerTask
                - parallelism
                - tasks
                type: object
              topology:
                nullable: true
                type: string
              workload:
                description: Such as job/train.
                type: string
              workloadKey:
                default: ""
                description: >-
                  The same for all runs of a workload, and different for a later workload of its
                  name.
                type: string
            required:
            - workload
            type: object
          status:
            description: What became of it.
            nullable: true
            properties:
              advice:
                nullable: true
                type: string
              cause:
                description: Why it ended.
                nullable: true
                type: string
              certainty:
                description: >-
                  By, if run limits assure that start unless others arrive; About, if it is an
                  estimate.
                nullable: true
                type: string
              chipSeconds:
                description: The chip-seconds that it had used by certain times.
                items:
                  description: The chip-seconds up to an instant.
                  properties:
                    at:
                      format: date-time
                      type: string
                    borrowed:
                      default: 0
                      description: The part of it that was above the queue's guarantee.
                      format: int64
                      minimum: 0.0
                      type: integer
                    used:
                      default: 0
                      format: int64
                      minimum: 0.0
                      type: integer
                  required:
                  - at
                  type: object
                type: array
              ended:
                format: date-time
                nullable: true
                type: string
              expectedStart:
                format: date-time
                nullable: true
                type: string
              holds:
                description: The chips that it has had since the last of those times.
                nullable: true
                properties:
                  borrowed:
                    default: 0
                    description: The part of it that was above the queue's guarantee.
                    format: int64
                    minimum: 0.0
                    type: integer
                  used:
                    default: 0
                    format: int64
                    minimum: 0.0
                    type: integer
                type: object
              interruptedChipSeconds:
                description: The chip-seconds of pods that were preempted, moved or lost with their Slice.
                format: int64
                minimum: 0.0
                type: integer
              message:
                nullable: true
                type: string
              noStart:
                description: Why there is no expected start.
                nullable: true
                type: string
              phase:
                description: >-
                  Waiting, Running or Ended; or Total, for the sum of runs whose own records had
                  to go.
                type: string
              position:
                description: Its place among all that wait in the cluster, from 1.
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              queuedSince:
                description: Its age in the queue, where it has kept that of an earlier run.
                format: date-time
                nullable: true
                type: string
              quota:
                description: How its queue stands for its accelerator, in chips.
                nullable: true
                properties:
                  guaranteed:
                    format: int64
                    minimum: 0.0
                    type: integer
                  limit:
                    format: int64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  used:
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - guaranteed
                - used
                type: object
              reason:
                description: A fixed word for why it waits.
                nullable: true
                type: string
              replaces:
                description: >-
                  In a total, the records that it took in last. Any that still exist don't count
                  again.
                items:
                  type: string
                type: array
              runs:
                description: In a total, the number of runs.
                format: int64
                minimum: 0.0
                type: integer
              slices:
                description: The first few node pools or hosts that it ran on.
                items:
                  type: string
                type: array
              start:
                description: When it started or is expected to, for kubectl's table.
                nullable: true
                type: string
              started:
                description: When its first pod was bound to a host.
                format: date-time
                nullable: true
                type: string
              stoppedFor:
                description: "What it was last stopped for: a workload of this namespace, or else only a queue."
                nullable: true
                type: string
              stoppedParts:
                description: How often a part of it was stopped while the rest went on.
                format: int64
                minimum: 0.0
                type: integer
              stopping:
                description: Why its pods are being stopped, while they are.
                nullable: true
                type: string
              submitted:
                description: When it began to wait.
                format: date-time
                type: string
            required:
            - phase
            - submitted
            type: object
        required:
        - spec
        title: TpuRun
        type: object
    served: true
    storage: true
    subresources: {}
