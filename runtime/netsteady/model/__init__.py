"""Values that every layer shares: keys, errors, and the structs of Kubernetes objects."""
