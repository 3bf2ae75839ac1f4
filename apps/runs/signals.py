"""What the apps above this one may hear from a run. Sent after the commit, and at most once."""

from django.dispatch import Signal

# sender=Run, run=, launch= (the plan's Launch)
launch_failed = Signal()
