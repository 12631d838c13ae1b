"""Executors put runs on hardware: worker processes on this machine, or Slurm jobs."""
