# Generated from src/translate/reservation by: SLICEKEEPER_REGENERATE=1 cargo test --test offline crd
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tpureservations.slicekeeper.io
spec:
  group: slicekeeper.io
  names:
    kind: TpuReservation
    plural: tpureservations
    singular: tpureservation
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.accelerator
      name: Accelerator
      type: string
    - jsonPath: .spec.topology
      name: Topology
      type: string
    - jsonPath: .spec.count
      name: Count
      type: integer
    - jsonPath: .status.used
      name: Used
      type: integer
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.end
      name: End
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.available
      name: Available
      priority: 1
      type: integer
    - jsonPath: .spec.start
      name: Start
      priority: 1
      type: string
    - jsonPath: .spec.namespaces
      name: Namespaces
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: TPU slices that are reserved for some namespaces.
        properties:
          spec:
            description: Books a number of TPU slices of one shape for some namespaces.
            properties:
              accelerator:
                description: >-
                  The value of the cloud.google.com/gke-tpu-accelerator label, such as
                  tpu-v6e-slice.
                maxLength: 63
                minLength: 1
                type: string
              chipsPerHost:
                description: The chips on each host. Unset, any host size will do.
                format: int32
                maximum: 1024.0
                minimum: 1.0
                nullable: true
                type: integer
              count:
                description: The number of slices.
                format: int32
                maximum: 10000.0
                minimum: 1.0
                type: integer
              cpu:
                description: The most CPU that one pod may request, such as 64 or 7500m.
                maxItems: 0
                maxProperties: 0
                minItems: 1
                minProperties: 1
                minimum: 0.0
                not:
                  enum:
                  - true
                  - false
                pattern: ^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([mkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,2})?$
                x-kubernetes-preserve-unknown-fields: true
              end:
                description: >-
                  When the booking ends. Gangs that are running then keep running. Unset, it has
                  no end.
                maxLength: 40
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: >-
                    write a date before the year 9999, a time and a zone, such as
                    2030-01-31T18:00:00Z
                  rule: >-
                    self.matches('^[0-9-]{10}T[0-9:]{8}([.][0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$') && timestamp(self) < timestamp('9999-01-01T00:00:00Z')
              lend:
                description: >-
                  Whether others may use its idle slices. They are preempted when its own gangs
                  come.
                nullable: true
                type: boolean
              memory:
                description: The most memory that one pod may request, such as 200Gi.
                maxItems: 0
                maxProperties: 0
                minItems: 1
                minProperties: 1
                minimum: 0.0
                not:
                  enum:
                  - true
                  - false
                pattern: ^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([mkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,2})?$
                x-kubernetes-preserve-unknown-fields: true
              namespaces:
                description: The namespaces whose gangs may use the slices.
                items:
                  maxLength: 63
                  type: string
                maxItems: 1000
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: list each namespace by its exact name; there are no wildcards
                  rule: self.all(name, name.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'))
              start:
                description: When the booking starts. Unset, it starts at once.
                maxLength: 40
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: >-
                    write a date before the year 9999, a time and a zone, such as
                    2030-01-31T18:00:00Z
                  rule: >-
                    self.matches('^[0-9-]{10}T[0-9:]{8}([.][0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$') && timestamp(self) < timestamp('9999-01-01T00:00:00Z')
              topology:
                description: The topology of each slice, such as 4x4.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: write two or three numbers joined by "x", such as 2x4 or 4x4x8
                  rule: self.matches('^[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}$')
            required:
            - accelerator
            - count
            - namespaces
            - topology
            type: object
            x-kubernetes-validations:
            - message: end must be after start
              rule: "!has(self.start) || !has(self.end) || timestamp(self.start) < timestamp(self.end)"
            - message: chipsPerHost must divide the chips of the topology
              rule: "!self.topology.matches('^[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}$') || [self.topology.split('x').map(side, int(side))].all(sides, [sides[0] * sides[1] * (size(sides) == 3 ? sides[2] : 1)].all(chips, !has(self.chipsPerHost) || chips % self.chipsPerHost == 0))"
            - message: tpu-v3-device comes only as 2x2 with chipsPerHost 4
              rule: "self.accelerator != 'tpu-v3-device' || !self.topology.matches('^[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}$') || [self.topology.split('x').map(side, int(side))].all(sides, [sides[0] * sides[1] * (size(sides) == 3 ? sides[2] : 1)].all(chips, self.?chipsPerHost.orValue(4) == 4 && self.topology in ['2x2']))"
            - message: >-
                tpu-v3-slice comes only as 4x4, 4x8, 8x8, 8x16, 16x16, 16x32, 32x32 with
                chipsPerHost 4
              rule: "self.accelerator != 'tpu-v3-slice' || !self.topology.matches('^[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}$') || [self.topology.split('x').map(side, int(side))].all(sides, [sides[0] * sides[1] * (size(sides) == 3 ? sides[2] : 1)].all(chips, self.?chipsPerHost.orValue(4) == 4 && self.topology in ['4x4', '4x8', '8x8', '8x16', '16x16', '16x32', '32x32']))"
            - message: tpu-v4-lite-device comes only as 2x2 with chipsPerHost 4
              rule: "self.accelerator != 'tpu-v4-lite-device' || !self.topology.matches('^[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}$') || [self.topology.split('x').map(side, int(side))].all(sides, [sides[0] * sides[1] * (size(sides) == 3 ? sides[2] : 1)].all(chips, self.?chipsPerHost.orValue(4) == 4 && self.topology in ['2x2']))"
            - message: >-
                tpu-v4-podslice comes only as 2x2x1, 2x2x2, 2x2x4, 2x4x4, multiples of 4 up to
                4096 chips with chipsPerHost 4
              rule: "self.accelerator != 'tpu-v4-podslice' || !self.topology.matches('^[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}$') || [self.topology.split('x').map(side, int(side))].all(sides, [sides[0] * sides[1] * (size(sides) == 3 ? sides[2] : 1)].all(chips, self.?chipsPerHost.orValue(4) == 4 && (self.topology in ['2x2x1', '2x2x2', '2x2x4', '2x4x4'] || size(sides) == 3 && sides.all(side, side % 4 == 0) && chips <= 4096)))"
            - message: >-
                tpu-v5-lite-device comes only as 1x1 with chipsPerHost 1; or 2x2 with
                chipsPerHost 4; or 2x4 with chipsPerHost 8
              rule: "self.accelerator != 'tpu-v5-lite-device' || !self.topology.matches('^[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}$') || [self.topology.split('x').map(side, int(side))].all(sides, [sides[0] * sides[1] * (size(sides) == 3 ? sides[2] : 1)].all(chips, self.?chipsPerHost.orValue(1) == 1 && self.topology in ['1x1'] || self.?chipsPerHost.orValue(4) == 4 && self.topology in ['2x2'] || self.?chipsPerHost.orValue(8) == 8 && self.topology in ['2x4']))"
            - message: >-
                tpu-v5-lite-podslice comes only as 1x1 with chipsPerHost 1; or 2x2, 2x4, 4x4,
                4x8, 8x8, 8x16, 16x16 with chipsPerHost 4; or 2x4 with chipsPerHost 8
              rule: "self.accelerator != 'tpu-v5-lite-podslice' || !self.topology.matches('^[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}$') || [self.topology.split('x').map(side, int(side))].all(sides, [sides[0] * sides[1] * (size(sides) == 3 ? sides[2] : 1)].all(chips, self.?chipsPerHost.orValue(1) == 1 && self.topology in ['1x1'] || self.?chipsPerHost.orValue(4) == 4 && self.topology in ['2x2', '2x4', '4x4', '4x8', '8x8', '8x16', '16x16'] || self.?chipsPerHost.orValue(8) == 8 && self.topology in ['2x4']))"
            - message: >-
                tpu-v5p-slice comes only as 2x2x1, 2x2x2, 2x2x4, 2x4x4, ascending multiples of
                4 up to 8960 chips with chipsPerHost 4
              rule: "self.accelerator != 'tpu-v5p-slice' || !self.topology.matches('^[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}$') || [self.topology.split('x').map(side, int(side))].all(sides, [sides[0] * sides[1] * (size(sides) == 3 ? sides[2] : 1)].all(chips, self.?chipsPerHost.orValue(4) == 4 && (self.topology in ['2x2x1', '2x2x2', '2x2x4', '2x4x4'] || size(sides) == 3 && sides.all(side, side % 4 == 0) && sides.isSorted() && chips <= 8960)))"
            - message: >-
                tpu-v6e-slice comes only as 1x1 with chipsPerHost 1; or 2x2, 2x4, 4x4, 4x8,
                8x8, 8x16, 16x16 with chipsPerHost 4; or 2x4 with chipsPerHost 8
              rule: "self.accelerator != 'tpu-v6e-slice' || !self.topology.matches('^[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}$') || [self.topology.split('x').map(side, int(side))].all(sides, [sides[0] * sides[1] * (size(sides) == 3 ? sides[2] : 1)].all(chips, self.?chipsPerHost.orValue(1) == 1 && self.topology in ['1x1'] || self.?chipsPerHost.orValue(4) == 4 && self.topology in ['2x2', '2x4', '4x4', '4x8', '8x8', '8x16', '16x16'] || self.?chipsPerHost.orValue(8) == 8 && self.topology in ['2x4']))"
            - message: >-
                tpu7 comes only as 1x1x1 with chipsPerHost 1; or 2x2x1, 2x2x2, 2x2x4, 2x4x4,
                ascending multiples of 4 up to 256 chips with chipsPerHost 4
              rule: "self.accelerator != 'tpu7' || !self.topology.matches('^[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}$') || [self.topology.split('x').map(side, int(side))].all(sides, [sides[0] * sides[1] * (size(sides) == 3 ? sides[2] : 1)].all(chips, self.?chipsPerHost.orValue(1) == 1 && self.topology in ['1x1x1'] || self.?chipsPerHost.orValue(4) == 4 && (self.topology in ['2x2x1', '2x2x2', '2x2x4', '2x4x4'] || size(sides) == 3 && sides.all(side, side % 4 == 0) && sides.isSorted() && chips <= 256)))"
            - message: >-
                tpu7x comes only as 1x1x1 with chipsPerHost 1; or 2x2x1, 2x2x2, 2x2x4, 2x4x4,
                ascending multiples of 4 up to 9216 chips with chipsPerHost 4; or 2x2x1 with
                chipsPerHost 4
              rule: "self.accelerator != 'tpu7x' || !self.topology.matches('^[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}$') || [self.topology.split('x').map(side, int(side))].all(sides, [sides[0] * sides[1] * (size(sides) == 3 ? sides[2] : 1)].all(chips, self.?chipsPerHost.orValue(1) == 1 && self.topology in ['1x1x1'] || self.?chipsPerHost.orValue(4) == 4 && (self.topology in ['2x2x1', '2x2x2', '2x2x4', '2x4x4'] || size(sides) == 3 && sides.all(side, side % 4 == 0) && sides.isSorted() && chips <= 9216) || self.?chipsPerHost.orValue(4) == 4 && self.topology in ['2x2x1']))"
          status:
            description: How a reservation stands.
            nullable: true
            properties:
              available:
                default: 0
                description: The free slices that are reserved for it.
                format: int32
                minimum: 0.0
                type: integer
              phase:
                description: Waiting for its start, Active, Short of slices, or Expired.
                enum:
                - Waiting
                - Active
                - Short
                - Expired
                - null
                nullable: true
                type: string
              used:
                default: 0
                description: The slices that its gangs hold.
                format: int32
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: TpuReservation
        type: object
    served: true
    storage: true
    subresources:
      status: {}
