"""Clusters and their demand over time: built in, recorded, or read from a trace."""
