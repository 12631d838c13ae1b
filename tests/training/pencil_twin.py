"""PENCIL the plain way: one training sequence per reduction, and a fresh encoding for every token."""

import torch
from torch.nn import functional as F


def reduced(context, reduction, prompt_length):
    call, sep, _ = reduction
    seps = [i for i in range(prompt_length, len(context)) if context[i] == sep]
    calls = [i for i in range(prompt_length, seps[-1]) if context[i] == call] if seps else []
    return context[: calls[-1]] + context[seps[-1] + 1 : -1] if calls else context


def sequences(prompt, written, reduction):
    """Each context at its fullest, and where its new tokens start."""
    context, new_from = [*prompt], len(prompt)
    for token in written:
        context.append(token)
        if token == reduction[2]:
            yield context, new_from
            context = [*reduced(context, reduction, len(prompt))]
            new_from = len(context)
    yield context, new_from


def logits_of(model, tokens):
    return model(torch.tensor([tokens]))[0]


def losses(model, prompt, written, reduction):
    return torch.cat(
        [
            F.cross_entropy(logits_of(model, tokens[:-1]), torch.tensor(tokens[1:]), reduction="none")[
                new - 1 :
            ]
            for tokens, new in sequences(prompt, written, reduction)
        ]
    )


def generate(model, prompt, limit, end, most_context, reduction):
    context, written = [*prompt], []
    while not written or (written[-1] != end and len(written) < limit and len(context) < most_context):
        written.append(int(logits_of(model, context)[-1].argmax()))
        context = [*context, written[-1]]
        if written[-1] == reduction[2]:
            context = reduced(context, reduction, len(prompt))
    return written
