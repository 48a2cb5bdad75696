"""The learners, a file each, and their on-policy and off-policy bases."""
