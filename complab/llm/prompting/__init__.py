"""The prompting study: strategies by tasks by pretrained models, with no training."""
