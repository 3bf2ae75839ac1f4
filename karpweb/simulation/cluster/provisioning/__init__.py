"""A model of how Karpenter launches and terminates nodes."""
