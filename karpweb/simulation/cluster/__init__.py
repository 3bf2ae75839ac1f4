"""A Kubernetes cluster in simulated time. `gateway.SimulatedCluster` is its API."""
