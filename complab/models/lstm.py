"""An LSTM (Hochreiter and Schmidhuber 1997), as a recurrent baseline."""

from torch import Tensor, nn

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

    def matrices(self) -> dict[str, int]:
        return {name: _GATES for name, _ in self.named_parameters() if name.startswith("cells.weight")}
