"""How a formula comes to hold for all sizes, though a graph holds for one."""
