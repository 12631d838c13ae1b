"""complab beside the code that a researcher would write today. Run `python -m benchmarks.speed`."""
