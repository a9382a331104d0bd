"""From a schedule to LLVM IR. Nothing here chooses a loop."""
