"""Speed as ratios to peers, all measured in one run. docs/performance.md gives the method."""
