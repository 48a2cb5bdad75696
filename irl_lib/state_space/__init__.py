"""What demonstrated states have in common, and how far other states are from them. It needs NumPy alone."""
