"""What the composer finds, on the built-in families and on three that its operators were not chosen for."""
