"""Runs reconcilers: work queues, retries, sending their writes, and the life of a service."""
