"""Runs as Slurm jobs. The run folders stay the truth; Slurm is only asked what is in flight."""
