"""Graph to graph: forward and reverse derivatives, batching, loops, and what was discarded."""
