"""Sends the writes of a plan, holds them back, and records how they went."""
