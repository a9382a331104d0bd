"""What is known of Ascend chips, and of what torch_npu calls on them."""
