"""The seeded fault suite. docs/reliability.md describes it."""
