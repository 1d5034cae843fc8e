"""What the gateway and the four services share."""
