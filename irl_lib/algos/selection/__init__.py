"""Checks on a policy that need no reward, the choice among candidates by them, and the verdict."""
