"""Runs reconcilers: work queues, retries, and the life of a service."""
