"""PyTorch: autograd, the torch.compile back end, and the model checker."""
