"""`eaves trace`: records the operators of a PyTorch program as a workload. Not public API."""
