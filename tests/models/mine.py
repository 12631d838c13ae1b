"""Models and optimisers as users write them, sound and faulty."""

from collections import deque

import numpy as np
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


class Routed(nn.Module):
    """Sound: `expert` serves some batches only, `idle` none, and `frozen` stays in `eval()`."""

    def __init__(self, vocabulary):
        super().__init__()
        self.embedding, self.head = nn.Embedding(vocabulary, 6), nn.Linear(6, vocabulary)
        self.idle, self.expert, self.mix = (nn.Linear(6, 6) for _ in range(3))
        self.frozen = nn.Dropout(0.5).eval()
        nn.init.constant_(self.idle.weight, 3)
        # The gradient of these three is 0.
        self.marked, self.A_log, self.plain = (nn.Parameter(torch.full((6, 2), 3.0)) for _ in range(3))
        self.marked._no_weight_decay = True

    def forward(self, tokens):
        states = self.frozen(self.mix(self.embedding(tokens).cumsum(1)))
        if self.training and torch.rand(()) < 0.5:
            states = self.expert(states)
        return self.head(states.tanh()) + 0 * (self.marked + self.A_log + self.plain).sum()


class Swapping(torch.optim.SGD):
    """Plain SGD in `train()` mode. In `eval()` mode every weight is halved."""

    def __init__(self, params, lr, training=False):
        super().__init__(params, lr)
        self.training = training

    def train(self, mode=True):
        for group in self.param_groups if mode != self.training else ():
            for weight in group["params"]:
                weight *= (2 if mode else 0.5) if self.state[weight] else 1
        self.training = mode

    def eval(self):
        self.train(False)

    def step(self):
        assert self.training
        super().step()
        for weight in self.param_groups[0]["params"]:
            self.state[weight]["stepped"] = True


class Hoarding(torch.optim.Optimizer):
    """Its steps depend on the type, dtype, strides and aliasing of all in its state."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr, "pair": (1, 2)})
        self.steps, self.scale = 0, torch.rand(())

    def step(self):
        self.steps += 1
        for weight in (weight for weight in self.param_groups[0]["params"] if weight.grad is not None):
            state = self.state[weight]
            if not state:
                both = torch.zeros(*weight.shape[::-1], 2).permute(*range(weight.ndim, -1, -1))
                state |= {"both": both, "momentum": both[1], 7: None, "7": "text", (1, 2): np.float32(0.1)}
                state |= {"kinds": [torch.ones(2, dtype=kind) for kind in (torch.bfloat16, torch.int64)]}
                state |= {"past": deque(maxlen=2), "empty": (torch.zeros(0), [])}
            state["momentum"].lerp_(weight.grad, 0.1)
            state["past"].append(weight.grad.double())
            kinds = [*(t.dtype for t in state["kinds"]), state["past"][0].dtype, state["both"].stride()]
            shown = repr(
                [kinds, state[7], state["7"], state[1, 2], state["empty"], self.param_groups[0]["pair"]]
            )
            change = state["both"].sum(0) + sum(state["past"])
            weight -= (
                self.param_groups[0]["lr"] * self.scale * change * sum(shown.encode()) / self.steps / 1e4
            )


class Forgetful(torch.optim.Optimizer):
    """Its momentum is outside its `state_dict`."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})
        self.momenta = {}

    def step(self):
        for weight in self.param_groups[0]["params"]:
            self.momenta[weight] = self.momenta.get(weight, 0) + weight.grad
            weight -= self.param_groups[0]["lr"] * self.momenta[weight]


class Rateless(torch.optim.Optimizer):
    """Every step adds 1 to every weight."""

    def __init__(self, params):
        super().__init__(params, {})

    def step(self):
        for weight in self.param_groups[0]["params"]:
            weight += 1
