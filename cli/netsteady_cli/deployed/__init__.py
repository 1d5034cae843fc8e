"""Commands that ask the running processes, and how they reach them."""
