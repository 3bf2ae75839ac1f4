from karpweb.core.model.errors import KarpwebError


class SourceError(KarpwebError):
    """A price source did not answer, or not with prices. The message holds no credentials."""
