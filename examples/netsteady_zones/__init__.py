"""An example service: it copies each node's zone into an annotation."""
