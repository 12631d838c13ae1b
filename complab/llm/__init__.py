"""Pretrained language models: asking them, the prompting study, and the programs that they write."""
