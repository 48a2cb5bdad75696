"""One reader for each container. Each returns a tree, as `tree.py` says, and `layouts` finds the episodes in it."""
