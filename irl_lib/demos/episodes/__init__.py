"""Finding the episodes in what a reader returns."""
