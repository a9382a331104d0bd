"""Checks every operator on this machine against independent references, with no need for torch."""
