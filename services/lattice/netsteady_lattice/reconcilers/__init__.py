"""One kind of reconciler to a file: the stores that it needs, what enqueues it, and what it remembers."""
