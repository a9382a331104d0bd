"""One lowering from level-0 ops to loop programs, and a back end for each device."""
