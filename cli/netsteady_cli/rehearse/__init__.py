"""`netsteady rehearse`: replaces a pod under a stream of requests, and says which step lost any."""
