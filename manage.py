#!/usr/bin/env python
"""The `karpweb` command, run from a checkout."""

from karpweb.cli import main

if __name__ == "__main__":
    main()
