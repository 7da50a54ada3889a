"""root, odeint and quad. Each has a file for its rules and one for its numerical method."""
