"""Random calls and graphs against a float64 reference. `python -m tests.fuzz` is the long run."""
