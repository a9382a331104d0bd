"""PyTorch: the torch.compile back end and the model checker."""
