"""The REST client behind `karpweb pause`, `resume` and `trigger`. It needs no database."""
