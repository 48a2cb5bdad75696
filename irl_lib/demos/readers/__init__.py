"""One reader per file format. Each returns named arrays, and `layouts` finds the episodes in them."""
