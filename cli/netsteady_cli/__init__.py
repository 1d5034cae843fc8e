"""The `netsteady` command."""
