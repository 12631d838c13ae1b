"""What users write: text files, counts and settings."""
