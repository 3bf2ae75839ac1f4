"""A cluster over time: pure, seeded and driven by events. It serves the demo and replay."""
