"""The monthly report: what each day cost, and what Karpenter alone would have made of it."""
