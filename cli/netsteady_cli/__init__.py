"""The `netsteady` command."""

import netsteady_compat  # noqa: F401
