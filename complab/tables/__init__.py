"""Reading and writing tables, ours and anyone else's."""
