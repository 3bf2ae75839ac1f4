"""Spot shares' repairs, and what different spot strategies would cost."""
