"""`netsteady get`: whether each binding and route is serving, from what a namespace's own team may read."""
