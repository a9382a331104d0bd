"""From a level-0 graph to launches and a workspace layout."""
