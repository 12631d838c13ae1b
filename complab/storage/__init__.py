"""What is kept on disk: run folders, tensors, atomic writes and locks."""
