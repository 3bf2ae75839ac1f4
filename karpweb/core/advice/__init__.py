"""What a change of policy, or clearing a blocker, would add to a plan. See docs/advice.md."""

from karpweb.core.advice.blockers import (
    NOTHING_TO_CLEAR,
    UnblockedSavings,
    codes_of,
    unblocked_savings,
)
from karpweb.core.advice.measuring import Advice, advise
from karpweb.core.advice.trials import AdviceInputs

__all__ = [
    "NOTHING_TO_CLEAR",
    "Advice",
    "AdviceInputs",
    "UnblockedSavings",
    "advise",
    "codes_of",
    "unblocked_savings",
]
