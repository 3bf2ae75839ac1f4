"""What a pool's own past says of its near future. See docs/fewer-evictions.md."""
