"""Pretrained language models. Only `complab prompt` and `complab trace` import this package.

Asking a model:    replies, client, endpoint, decoding
Running its code:  sandbox, launcher
`complab prompt`:  prompts, study, parsing, scoring, results
`complab trace`:   programs, tracer, dataset
"""
