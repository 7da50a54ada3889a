"""Grouping a simplified graph into fused kernels, for any back end that compiles. Start at `ir` and `fuse`."""
