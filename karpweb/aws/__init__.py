"""Fetches prices from AWS and from Karpenter. Nothing here runs unless a source is set up."""

from karpweb.core.model.errors import KarpwebError


class SourceError(KarpwebError):
    """A price source did not answer, or not with prices. The message holds no credentials."""
