"""Training on the model's own outputs, for further problems that come without steps.

After each validation the model samples an output for some of them. It keeps those that end in the right
answer, as STaR does (Zelikman et al. 2022).
"""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from complab.data.corpus import Corpus, reduction_of
from complab.data.order import Samples
from complab.data.splits import stream
from complab.models.decoding import with_noise
from complab.training.backends import Step
from complab.training.devices import autocast, our_share, summed_over_ranks
from complab.training.generation import ROOM, generate

if TYPE_CHECKING:
    from complab.training.loop import Run

_MOST_OF_A_BATCH = 0.9
"""The given samples are the only ones that are known to be right throughout, so they keep a share."""


class SelfTraining:
    def __init__(self, run: "Run") -> None:
        assert run.data.pool and run.spec.self_training
        self._run, self._settings = run, run.spec.self_training
        self._pool, self._given = run.data.pool, run.data.train
        shape = len(self._pool.bodies), ROOM * int(self._pool.corpus.written_lengths.max())
        self._outputs = run.state.extras.setdefault("outputs", torch.zeros(shape, dtype=torch.int32)).numpy()
        """For each problem, the tokens of its kept output plus 1, and then zeros."""

    @property
    def kept(self) -> Samples:
        return np.flatnonzero(self._outputs[:, 0])

    def try_more(self) -> None:
        """Sample outputs for the next problems in turn. A new one that is kept replaces the old."""
        run, tries, turn = self._run, self._settings.tries, len(self._run.progress.history) - 1
        tried = np.unique(np.arange(turn * tries, (turn + 1) * tries) % len(self._outputs))
        new = np.zeros((len(tried), self._outputs.shape[1]))
        for problem, tokens in self._right_outputs(our_share(tried), turn).items():
            new[np.searchsorted(tried, problem), : len(tokens)] = np.add(tokens, 1)
        new = summed_over_ranks(new, run.device)
        is_right = new[:, 0] > 0
        self._outputs[tried[is_right]] = new[is_right]

    def _right_outputs(self, problems: Samples, turn: int) -> dict[int, list[int]]:
        run = self._run
        seed = int(stream(run.spec.seed, run.spec.budget, "outputs", turn).integers(2**62))
        noise = partial(with_noise, torch.Generator(run.device).manual_seed(seed))
        with autocast(run.device, run.precision):
            outputs = generate(
                run.model, run.data.tokenizer, self._pool, problems, tick=run.show_life, perturb=noise
            )
        return {
            n: output.tokens for n, output in zip(problems.tolist(), outputs, strict=True) if output.right
        }

    def corpus(self) -> Corpus:
        """The given samples, and then the kept outputs."""
        rows = zip(self.kept, self._outputs[self.kept], strict=True)
        outputs = [(self._pool.corpus.prompt(problem), (row[row > 0] - 1).tolist()) for problem, row in rows]
        is_pencil = self._pool.format == "pencil"
        return self._given.extended(outputs, reduction_of(self._run.data.tokenizer) if is_pencil else None)

    def mixed_in(self, step: Step) -> Step:
        """Kept outputs take places in a batch in proportion to their number."""
        (number, samples), given = step, len(self._given)
        if not (kept := len(self._run.data.train) - given):
            return step
        rng = stream(self._run.spec.seed, self._run.spec.budget, "kept", number)
        taken = rng.random(len(samples)) < min(_MOST_OF_A_BATCH, kept / (kept + given))
        return number, np.where(taken, given + rng.integers(kept, size=len(samples)), samples)
