"""AWS calls, within a budget."""
