"""Tasks are data and rules: they draw problems and solve them, with no torch in them."""
