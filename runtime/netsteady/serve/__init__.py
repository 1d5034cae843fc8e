"""A process's listeners: gRPC, probes, metrics and webhooks."""
