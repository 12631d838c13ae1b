"""`data.relabel`, which is data augmentation: it randomly permutes a sample's symbols on each use."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from complab.config.run import RunSpec
from complab.data.corpus import Corpus
from complab.data.order import Samples
from complab.data.splits import stream
from complab.data.tokenizer import Tokenizer


class Relabeller:
    """Data augmentation that permutes the tokens within each of a task's `interchangeable` groups."""

    def __init__(self, spec: RunSpec, tokenizer: Tokenizer) -> None:
        self._spec, self._vocabulary = spec, len(tokenizer)
        self._ends = np.cumsum([source.budget for source in spec.sources])
        groups: dict[tuple[str, ...], list[int]] = {}
        for number, task in enumerate(spec.tasks()):
            for group in task.interchangeable():
                groups.setdefault(tuple(group), []).append(number)
        self._groups = [
            (np.array([tokenizer.pieces.index(piece) for piece in group]), sources)
            for group, sources in groups.items()
        ]
        """Tokens that may swap places, and the sources in which they may."""

    def relabelled(self, corpus: Corpus, steps: Sequence[tuple[int, Samples]]) -> Corpus:
        """The steps' samples, augmented. A permutation depends only on the run, the step and the row."""
        samples = np.concatenate([own for _, own in steps])
        spec, width = self._spec, sum(len(tokens) for tokens, _ in self._groups)
        draws = np.concatenate(
            [stream(spec.seed, spec.budget, "relabel", step).random((len(own), width)) for step, own in steps]
        )
        # The outputs that self-training keeps lie past the last source, and are of the first one's task.
        source_of = np.searchsorted(self._ends, samples, side="right") % len(self._ends)
        names = np.tile(np.arange(self._vocabulary, dtype=corpus.tokens.dtype), (len(samples), 1))
        for tokens, sources in self._groups:
            rows = np.flatnonzero(np.isin(source_of, sources))
            names[rows[:, None], tokens] = tokens[draws[rows, : len(tokens)].argsort(axis=1)]
            draws = draws[:, len(tokens) :]
        chosen = corpus.subset(samples)
        return replace(
            chosen, tokens=names[np.repeat(np.arange(len(samples)), chosen.lengths), chosen.tokens]
        )
