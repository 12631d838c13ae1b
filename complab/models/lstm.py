"""An LSTM (Hochreiter and Schmidhuber 1997), as a recurrent baseline."""

from torch import Tensor, nn
from torch.func import functional_call

from complab.config.model import ModelSettings
from complab.models.base import Model
from complab.models.seeding import seeded

_GATES = 4


class Lstm(Model):
    def __init__(self, settings: ModelSettings, vocabulary: int, seed: int = 0) -> None:
        super().__init__(settings, vocabulary)
        with seeded(seed):
            self.embedding = nn.Embedding(vocabulary, settings.width)
            self.cells = nn.LSTM(settings.width, settings.width, settings.layers, batch_first=True)
            self.head = nn.Linear(settings.width, vocabulary, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.cells(self.embedding(tokens))[0])

    def hidden_states(self, tokens: Tensor) -> dict[str, Tensor]:
        """`nn.LSTM` returns only its top layer's states, so each layer is run by itself."""
        states = [self.embedding(tokens)]
        single = nn.LSTM(self.settings.width, self.settings.width, batch_first=True, device="meta")
        for layer in range(self.settings.layers):
            weights = {name: getattr(self.cells, f"{name[:-1]}{layer}") for name in single.state_dict()}
            states.append(functional_call(single, weights, states[-1])[0])
        return {str(layer): state for layer, state in enumerate(states)}

    def matrices(self) -> dict[str, int]:
        return {name: _GATES for name, _ in self.named_parameters() if name.startswith("cells.weight")}
