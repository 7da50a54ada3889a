"""The rule that translates each primitive to index notation. Importing a module registers its rules."""
