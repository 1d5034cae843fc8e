"""Reads from AWS, one module for each API. All writes are in plans."""
