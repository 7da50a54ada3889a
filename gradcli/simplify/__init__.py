"""Rewrites that make a finished graph cheaper to run. No result depends on one firing."""
