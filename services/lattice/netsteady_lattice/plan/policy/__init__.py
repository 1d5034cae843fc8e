"""The decisions about policies.

`targets` finds what a policy applies to, `precedence` judges it against its rivals, and `report` writes
its condition. `auth`, `vpc` and `logs` each plan one kind. Routes and exports apply a TargetGroupPolicy.
"""
