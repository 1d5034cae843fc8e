"""`netsteady explain`: why an object is as it is."""
