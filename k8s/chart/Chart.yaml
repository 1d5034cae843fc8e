apiVersion: v2
name: netsteady
description: Four Kubernetes networking controllers that write only the difference and can say why
type: application
version: 0.3.0
appVersion: 0.3.0
# The first with discovery.k8s.io/v1. docs/install.md says what has been run on which version.
kubeVersion: ">=1.21.0-0"
