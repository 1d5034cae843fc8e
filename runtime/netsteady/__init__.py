"""What the gateway and the four services share."""

import netsteady_compat  # noqa: F401
