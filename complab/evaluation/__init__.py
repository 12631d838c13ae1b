"""What is done with a trained model: loading, testing, error analysis and probes."""
