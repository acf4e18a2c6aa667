apiVersion: v2
name: slicekeeper
description: Gives every Kubernetes TPU job a whole slice or nothing
type: application
version: 0.3.0
appVersion: 0.3.0
# Scheduling gates and webhook match conditions are stable from 1.30. "-0" admits GKE's suffix.
kubeVersion: ">=1.30.0-0"
keywords: [tpu, scheduler, admission-webhook]
