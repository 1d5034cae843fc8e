"""The decisions about policies, as pure functions.

`contest` judges any policy against its target and its rivals, and `report` writes the verdict down.
`groups`, `auth`, `vpc`, `logs` and `network` each plan one kind into a script.
"""
