"""`netsteady doctor`: reads the cluster once, and then runs pure checks on what it found."""
