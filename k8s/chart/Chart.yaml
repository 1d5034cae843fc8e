apiVersion: v2
name: netsteady
description: Four Kubernetes networking controllers that write only the difference and can say why
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
