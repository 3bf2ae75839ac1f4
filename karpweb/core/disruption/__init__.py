"""Removing nodes: the run's state machine, its methods, and the marks that karpweb leaves.

`run.reconcile` decides and `driver.advance` acts, for the workers and for replay alike.
`marks` says which holds, taints and annotations should exist, and `mark_controller` makes it so.
"""
