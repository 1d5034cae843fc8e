"""What is known of writes without sending one: their order, their safeguards and their journal."""
