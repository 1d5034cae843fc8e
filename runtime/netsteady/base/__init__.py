"""What any process needs: flags, logs, metrics and back-off."""
