"""Models and optimisers as users write them, sound and faulty."""

import torch
from torch import nn


class Recurrent(nn.Module):
    def __init__(self, vocabulary, hidden=12, batch_first=True, bidirectional=False):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, hidden)
        self.gru = nn.GRU(hidden, hidden, batch_first=batch_first, bidirectional=bidirectional)
        self.dropout = nn.Dropout(0.2)
        self.head = nn.Linear(hidden * (1 + bidirectional), vocabulary)
        self.unused = nn.Linear(hidden, hidden)

    def forward(self, tokens):
        return self.head(self.dropout(self.gru(self.embedding(tokens))[0]))


class Gated(Recurrent):
    """It looks ahead through a gate that starts shut."""

    def __init__(self, vocabulary):
        super().__init__(vocabulary)
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, tokens):
        logits = super().forward(tokens)
        return logits + self.gate * logits.roll(-1, 1)


class Late(Recurrent):
    """It looks ahead only once it has been trained a little."""

    def __init__(self, vocabulary):
        super().__init__(vocabulary)
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, tokens):
        self.calls += self.training
        return super().forward(tokens).roll(-int(self.calls > 2), 1)


class Scaled(Recurrent):
    def forward(self, tokens):
        return super().forward(tokens) / tokens.shape[1]


class Noisy(Recurrent):
    def forward(self, tokens):
        return nn.functional.dropout(super().forward(tokens))


class Paired(Recurrent):
    def forward(self, tokens):
        return super().forward(tokens), None


class Short(Recurrent):
    def forward(self, tokens):
        return super().forward(tokens) + torch.zeros(12, 1)[: tokens.shape[1]]


class Masked(Recurrent):
    def forward(self, tokens):
        return super().forward(tokens).index_fill(-1, torch.tensor([0]), -1e9)


class UnmaskedInTraining(Recurrent):
    def forward(self, tokens):
        return super().forward(tokens).roll(-self.training, 1)


class Probabilities(Recurrent):
    def forward(self, tokens):
        return super().forward(tokens).softmax(-1)


class Listed(Recurrent):
    def __init__(self, vocabulary):
        super().__init__(vocabulary)
        self.layers = [nn.Linear(vocabulary, vocabulary)]

    def forward(self, tokens):
        return self.layers[0](super().forward(tokens))


class Seeded(Recurrent):
    def __init__(self, vocabulary):
        torch.manual_seed(42)
        super().__init__(vocabulary)


class Padded(Recurrent):
    """Sound: its vocabulary is rounded up, and its logits are normalised over the batch."""

    def __init__(self, vocabulary):
        super().__init__(64 * (vocabulary // 64 + 1))
        self.vocabulary, self.norm = vocabulary, nn.BatchNorm1d(vocabulary)

    def forward(self, tokens):
        return self.norm(super().forward(tokens)[..., : self.vocabulary].mT).mT


class Counting(torch.optim.Optimizer):
    """Its state has plain numbers and a list, in the groups too."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr, "calls": 0})

    def step(self):
        for group in self.param_groups:
            group["calls"] += 1
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                past = self.state[weight].setdefault("past", [])
                past[:] = [*past[-1:], weight.grad.clone()]
                weight -= group["lr"] * sum(past) / group["calls"]
