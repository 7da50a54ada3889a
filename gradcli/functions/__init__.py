"""The function library. `registry.FUNCTIONS` finds a function by name, and imports its module when needed."""
