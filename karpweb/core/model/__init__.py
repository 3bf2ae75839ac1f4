"""The objects that all of karpweb shares: a cluster's, a plan's, and our errors."""
