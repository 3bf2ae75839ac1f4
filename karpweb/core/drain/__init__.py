"""The decisions inside a drain: in what order pods go, and when a workload is whole again."""
