"""The PyTorch layer. Nothing in it is public; `eaves` loads it when it meets a torch tensor."""
