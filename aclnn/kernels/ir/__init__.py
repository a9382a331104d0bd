"""The loop IR: what a kernel computes, before a back end chooses how."""
