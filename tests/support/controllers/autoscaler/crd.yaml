# As much of a ProvisioningRequest as its writers must get right.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: provisioningrequests.autoscaling.x-k8s.io
spec:
  group: autoscaling.x-k8s.io
  scope: Namespaced
  names: {kind: ProvisioningRequest, plural: provisioningrequests}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [provisioningClassName, podSets]
              x-kubernetes-validations: [{rule: self == oldSelf, message: it is immutable}]
              properties:
                provisioningClassName: {type: string, maxLength: 253}
                parameters:
                  type: object
                  maxProperties: 100
                  additionalProperties: {type: string, maxLength: 255}
                podSets:
                  type: array
                  minItems: 1
                  maxItems: 32
                  items:
                    type: object
                    required: [count, podTemplateRef]
                    properties:
                      count: {type: integer, minimum: 1}
                      podTemplateRef:
                        type: object
                        required: [name]
                        properties:
                          name: {type: string, maxLength: 253}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
