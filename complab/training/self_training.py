"""Training on the model's own outputs, for further problems that come without steps.

After each validation the model samples an output for some of them. It keeps those that end in the right
answer, as STaR does (Zelikman et al. 2022).
"""

from functools import partial

import numpy as np
import torch

from complab.config.run import RunSpec
from complab.data.batches import SampleIds
from complab.data.corpus import Corpus, reduction_of
from complab.data.run_data import RunData
from complab.data.splits import stream
from complab.models.base import Model
from complab.models.decoding import with_noise
from complab.training.devices import autocast, our_share, summed_over_ranks
from complab.training.scoring import ROOM, Scorer, generate

_MOST_OF_A_BATCH = 0.9
"""The given samples are the only ones that are known to be right throughout, so they keep a share."""


class SelfTraining:
    def __init__(self, spec: RunSpec, data: RunData) -> None:
        assert data.pool and spec.self_training
        self._spec, self._tries, self._tokenizer = spec, spec.self_training.tries, data.tokenizer
        self._pool, self._given = data.pool, data.train
        shape = len(self._pool.bodies), ROOM * int(self._pool.corpus.written_lengths.max())
        self.outputs = torch.zeros(shape, dtype=torch.int32)
        """For each problem, the tokens of its kept output plus 1, and then zeros. Checkpoints hold it."""

    @property
    def kept(self) -> SampleIds:
        """The problems that have a kept output."""
        return np.flatnonzero(self.outputs.numpy()[:, 0])

    def sample(self, model: Model, scorer: Scorer, turn: int) -> None:
        """Sample outputs for the next problems in turn. A new one that is kept replaces the old."""
        spec, kept = self._spec, self.outputs.numpy()
        tried = np.unique(np.arange(turn * self._tries, (turn + 1) * self._tries) % len(kept))
        seed = int(stream(spec.seed, spec.budget, "outputs", turn).integers(2**62))
        noise = partial(with_noise, torch.Generator(model.device).manual_seed(seed))
        problems, new = our_share(tried), np.zeros((len(tried), kept.shape[1]))
        with autocast(model.device, scorer.precision):
            outputs = generate(
                model, self._tokenizer, self._pool, problems, tick=scorer.heartbeat, perturb=noise
            )
        for problem, output in zip(problems, outputs, strict=True):
            if output.right:
                new[np.searchsorted(tried, problem), : len(output.tokens)] = np.add(output.tokens, 1)
        new = summed_over_ranks(new, model.device)
        is_right = new[:, 0] > 0
        kept[tried[is_right]] = new[is_right]

    def corpus(self) -> Corpus:
        """The given samples, and then the kept outputs."""
        rows = zip(self.kept, self.outputs.numpy()[self.kept], strict=True)
        outputs = [(self._pool.corpus.prompt(problem), (row[row > 0] - 1).tolist()) for problem, row in rows]
        is_pencil = self._pool.format == "pencil"
        return self._given.extended(outputs, reduction_of(self._tokenizer) if is_pencil else None)

    def mixed_in(self, step: int, samples: SampleIds) -> SampleIds:
        """A batch in which kept outputs take places in proportion to their number."""
        given, kept = len(self._given), len(self.kept)
        if not kept:
            return samples
        rng = stream(self._spec.seed, self._spec.budget, "kept", step)
        taken = rng.random(len(samples)) < min(_MOST_OF_A_BATCH, kept / (kept + given))
        return np.where(taken, given + rng.integers(kept, size=len(samples)), samples)
