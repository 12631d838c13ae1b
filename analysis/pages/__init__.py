"""What `publish.py` puts on the pages of the docs."""
