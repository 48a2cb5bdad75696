"""Checking episodes against an environment, and fitting them to its spaces."""
