"""Plays a scenario under karpweb's policies or Karpenter's settings, and compares them."""
