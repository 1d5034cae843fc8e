"""Watches the API server on the services' behalf. Knows no domain and never writes."""
