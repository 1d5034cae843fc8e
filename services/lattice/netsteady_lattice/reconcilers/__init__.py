"""One reconciler to a file: the stores that it needs, what enqueues it, and gathering its snapshot."""
