"""The nodes that a pool could launch: their labels, their size, their overhead and their price."""
