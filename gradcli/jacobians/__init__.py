"""Jacobians and Hessians: the matrices of linear graphs."""
