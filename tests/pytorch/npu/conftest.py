import sys

# Only a process that has the device can import them.
collect_ignore = [] if "torch_npu" in sys.modules else ["on_device"]
