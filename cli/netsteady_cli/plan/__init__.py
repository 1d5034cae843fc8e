"""`netsteady plan`: what a service would write."""
