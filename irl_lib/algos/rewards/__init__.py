"""Fitting a reward that can train a new agent, and training on one."""
