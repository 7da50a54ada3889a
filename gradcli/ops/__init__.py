"""The operations that the engine itself is written in. Those that serve one function live with it."""
