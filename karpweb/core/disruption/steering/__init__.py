"""Lets nodes empty without evictions. See docs/fewer-evictions.md."""
