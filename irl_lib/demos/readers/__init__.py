"""Reading a container. Each reader returns a tree, as `tree.py` says, in which `demos.episodes` finds the episodes."""
