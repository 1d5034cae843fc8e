"""Manifests laid over a cluster, as `kubectl apply` would, without sending them to it."""
