"""What other apps may hear from the executor. Sent after the commit, and at most once."""

from django.dispatch import Signal

# sender=Run, run=
run_ended = Signal()
# sender=Run, run=
approval_requested = Signal()
# sender=Run, run=, launch= (the plan's Launch)
launch_failed = Signal()
# sender=PoolState, state=
breaker_tripped = Signal()
