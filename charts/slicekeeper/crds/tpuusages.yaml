# Generated from src/translate/run.rs by: SLICEKEEPER_REGENERATE=1 cargo test --test offline crd
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tpuusages.slicekeeper.io
spec:
  group: slicekeeper.io
  names:
    kind: TpuUsage
    plural: tpuusages
    singular: tpuusage
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: How the TPU fleet's time was spent on one day, as slicekeeper has recorded it.
        properties:
          spec:
            description: How the fleet's time was spent on one day, in UTC.
            properties:
              chips:
                description: The chips at the end of the last period.
                properties:
                  broken:
                    default: 0
                    description: Down, or in no slice that is whole.
                    format: int64
                    minimum: 0.0
                    type: integer
                  free:
                    default: 0
                    format: int64
                    minimum: 0.0
                    type: integer
                  heldEmpty:
                    default: 0
                    description: Empty, and held for a workload that waits, restarts or lacks pods.
                    format: int64
                    minimum: 0.0
                    type: integer
                  reserved:
                    default: 0
                    description: Empty, and set aside for a reservation.
                    format: int64
                    minimum: 0.0
                    type: integer
                  running:
                    default: 0
                    description: Under a pod that runs.
                    format: int64
                    minimum: 0.0
                    type: integer
                  starting:
                    default: 0
                    description: >-
                      Under a pod that does not run yet, or given to a gang whose pods are on their
                      way.
                    format: int64
                    minimum: 0.0
                    type: integer
                  unknown:
                    default: 0
                    description: No replica was deciding.
                    format: int64
                    minimum: 0.0
                    type: integer
                type: object
              periods:
                description: An hour each, or less at either end.
                items:
                  properties:
                    chipSeconds:
                      description: >-
                        The fleet's chips, or chip-seconds, by what they were doing. Each is in exactly
                        one.
                      properties:
                        broken:
                          default: 0
                          description: Down, or in no slice that is whole.
                          format: int64
                          minimum: 0.0
                          type: integer
                        free:
                          default: 0
                          format: int64
                          minimum: 0.0
                          type: integer
                        heldEmpty:
                          default: 0
                          description: Empty, and held for a workload that waits, restarts or lacks pods.
                          format: int64
                          minimum: 0.0
                          type: integer
                        reserved:
                          default: 0
                          description: Empty, and set aside for a reservation.
                          format: int64
                          minimum: 0.0
                          type: integer
                        running:
                          default: 0
                          description: Under a pod that runs.
                          format: int64
                          minimum: 0.0
                          type: integer
                        starting:
                          default: 0
                          description: >-
                            Under a pod that does not run yet, or given to a gang whose pods are on their
                            way.
                          format: int64
                          minimum: 0.0
                          type: integer
                        unknown:
                          default: 0
                          description: No replica was deciding.
                          format: int64
                          minimum: 0.0
                          type: integer
                      type: object
                    from:
                      format: date-time
                      type: string
                    to:
                      format: date-time
                      type: string
                  required:
                  - chipSeconds
                  - from
                  - to
                  type: object
                type: array
              recordedUntil:
                description: Every start and end of a run before this is on record.
                format: date-time
                type: string
            required:
            - chips
            - periods
            - recordedUntil
            type: object
        required:
        - spec
        title: TpuUsage
        type: object
    served: true
    storage: true
    subresources: {}
