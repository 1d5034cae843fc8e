"""The seeded fault suite. docs/testing.md describes it."""
