# Generated from src/translate/queue.rs by: SLICEKEEPER_REGENERATE=1 cargo test --test offline crd
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tpuqueues.slicekeeper.io
spec:
  group: slicekeeper.io
  names:
    kind: TpuQueue
    plural: tpuqueues
    singular: tpuqueue
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.summary.guaranteed
      name: Guaranteed
      type: string
    - jsonPath: .status.summary.used
      name: Used
      type: string
    - jsonPath: .status.summary.borrowed
      name: Borrowed
      type: string
    - jsonPath: .status.summary.waiting
      name: Waiting
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.problems[0]
      name: Problem
      type: string
    - jsonPath: .spec.weight
      name: Weight
      priority: 1
      type: integer
    - jsonPath: .spec.maxRun
      name: Max-Run
      priority: 1
      type: string
    - jsonPath: .spec.namespaces
      name: Namespaces
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A team's share of the TPU fleet.
        properties:
          spec:
            description: Gives some namespaces a share of the TPU fleet.
            properties:
              maxRun:
                description: >-
                  The max-run of its Jobs, JobSets and bare pods that state none, and the most
                  that they may state, such as 24h.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: >-
                    write whole numbers with d, h, m or s, such as 24h, or leave it out to have no
                    limit
                  rule: >-
                    self.matches('[1-9]') &&
                    self.matches('^([0-9]{1,4}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,9}s)?$')
              minRun:
                description: >-
                  How long other queues spare each of its workloads, such as 30m. The default is
                  10m.
                nullable: true
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: write 0, or whole numbers with d, h, m or s, such as 90s or 1h30m
                  rule: "type(self) == int ? self == 0 : self != '' && self.matches('^(0|([0-9]{1,4}d)?([0-9]{1,6}h)?([0-9]{1,8}m)?([0-9]{1,9}s)?)$')"
              namespaces:
                description: The namespaces whose gangs are in the queue. Their pods need no label.
                items:
                  maxLength: 63
                  type: string
                maxItems: 1000
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: list each namespace by its exact name; there are no wildcards
                  rule: self.all(name, name.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'))
              quotas:
                default: []
                description: For an accelerator that is not listed, the queue has no guarantee and no limit.
                items:
                  description: The chips of one accelerator that a queue may count on, and may have at most.
                  properties:
                    accelerator:
                      description: >-
                        The value of the cloud.google.com/gke-tpu-accelerator label, such as
                        tpu-v6e-slice.
                      maxLength: 63
                      minLength: 1
                      type: string
                    guaranteed:
                      description: >-
                        The chips that the queue may take back from queues that are above their
                        guarantees.
                      format: int32
                      maximum: 1000000000.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                    limit:
                      description: The most chips that the queue may hold, borrowed ones included.
                      format: int32
                      maximum: 1000000000.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                  required:
                  - accelerator
                  type: object
                  x-kubernetes-validations:
                  - message: guaranteed is above limit; raise the limit, or leave it out to have none
                    rule: "!has(self.guaranteed) || !has(self.limit) || self.guaranteed <= self.limit"
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - accelerator
                x-kubernetes-list-type: map
              weight:
                default: 1
                description: Its part of what is left beyond the guarantees, against other queues' weights.
                format: int32
                maximum: 1000000.0
                minimum: 1.0
                type: integer
            required:
            - namespaces
            type: object
          status:
            description: How a queue stands.
            nullable: true
            properties:
              accelerators:
                default: []
                description: The same for each accelerator.
                items:
                  properties:
                    accelerator:
                      type: string
                    borrowed:
                      description: Those of them that are above its guarantee.
                      format: int64
                      type: integer
                    used:
                      description: The chips that its gangs hold.
                      format: int64
                      type: integer
                    waiting:
                      description: The chips that its waiting gangs ask for.
                      format: int64
                      type: integer
                  required:
                  - accelerator
                  - borrowed
                  - used
                  - waiting
                  type: object
                type: array
              borrowed:
                description: Those of them that are above its guarantee.
                format: int64
                type: integer
              problems:
                default: []
                description: What is wrong with the spec.
                items:
                  type: string
                type: array
              summary:
                default: {}
                description: The figures as kubectl prints them.
                properties:
                  borrowed:
                    default: ""
                    type: string
                  guaranteed:
                    default: ""
                    type: string
                  used:
                    default: ""
                    type: string
                  waiting:
                    default: ""
                    type: string
                type: object
              unmovable:
                default: []
                description: Its workloads that could not be made to give borrowed chips back, and why.
                items:
                  type: string
                type: array
              used:
                description: The chips that its gangs hold.
                format: int64
                type: integer
              waiting:
                description: The chips that its waiting gangs ask for.
                format: int64
                type: integer
            required:
            - borrowed
            - used
            - waiting
            type: object
        required:
        - spec
        title: TpuQueue
        type: object
    served: true
    storage: true
    subresources:
      status: {}
