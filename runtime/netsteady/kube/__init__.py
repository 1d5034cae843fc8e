"""Kubernetes: its values, and a client for the API server."""
