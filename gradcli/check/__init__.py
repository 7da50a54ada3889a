"""An independent check of the engine's results. It shares the parser with the engine, and nothing else."""
