"""`netsteady demo`: four stories, played against the five processes in the sandbox."""
