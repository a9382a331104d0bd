"""From a nest to its schedule. Nothing here writes code."""
