"""Fetches prices from AWS and from Karpenter. Nothing here runs unless a source is set up."""
