"""What users and Kubernetes do while the faults strike, and what each service owes them in return.

A scene's steps depend on its seed alone, never on what netsteady has done, so that a second run can repeat
them. Its model is changed before the cluster is, so an oracle never knows less than netsteady does.
"""
