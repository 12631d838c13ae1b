"""The frozen network of a composer's first stage, as a function of each sub-task's bodies."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from complab.composer.domain import Domain
from complab.config.run import RunSpec
from complab.data.corpus import Problems, tokenize
from complab.data.leakage import draw_for
from complab.data.tokenizer import token_key
from complab.errors import InputError
from complab.evaluation.findings import UNFINISHED
from complab.evaluation.loading import load_trained
from complab.models.base import make_model
from complab.storage.runs import RunFolder
from complab.tasks.base import Task
from complab.training.scoring import ROOM, answer_text, continuations

_SAMPLES_READ = 20_000
"""The most training samples of a sub-task that its domain is made from."""


def is_right(task: Task, body: str, answer: str, written: str) -> bool:
    return not written.endswith(UNFINISHED) and bool(task.is_right(body, answer, written))


class Network:
    """Answers a composer run's calls by greedy decoding, each distinct call once."""

    def __init__(self, spec: RunSpec, folder: RunFolder, context: int | None = None) -> None:
        assert spec.start_from
        trained = load_trained(folder.sibling(spec.start_from.id).path, context or spec.model.context)
        if spec.composer.network != "trained":
            fresh = make_model(trained.model.settings, len(trained.tokenizer), trained.spec.seed)
            trained = replace(trained, model=fresh.eval())
        self.trained, stage = trained, trained.spec
        self.tasks = {task.name: task for task in stage.tasks()}
        self.domains: dict[str, Domain] = {}
        self.tokens = 0
        """The tokens that it has read and written."""
        self._longest: dict[str, tuple[int, int]] = {}
        """The tokens in each sub-task's longest training prompt and answer."""
        self._outputs: dict[tuple[str, int | None], dict[str, str | None]] = defaultdict(dict)
        for (name, task), source in zip(self.tasks.items(), stage.sources, strict=True):
            chunks = draw_for(stage, task, "train", min(source.budget, _SAMPLES_READ))
            samples = Problems.of(task, "direct", trained.tokenizer, chunks)
            self.domains[name] = Domain(samples.bodies, trained.tokenizer.pattern(task))
            self._longest[name] = samples.corpus.prompt_lengths.max(), samples.corpus.written_lengths.max()

    def ask(self, task: str, bodies: list[str], max_tokens: int | None = None) -> list[str | None]:
        """The output for each body. None if it has unknown tokens, or does not fit the context."""
        outputs = self._outputs[task, max_tokens]
        new = [body for body in dict.fromkeys(bodies) if body not in outputs]
        if readable := [body for body in new if self._can_read(task, body)]:
            outputs |= self._decode(task, readable, max_tokens)
        return [outputs.setdefault(body, None) for body in bodies]

    def forget(self) -> None:
        """Drop the cached outputs, which a hook or an edit of the weights makes stale."""
        self._outputs.clear()

    def is_right(self, task: str, body: str, answer: str, output: str) -> bool:
        """Whether a call's output is right as in training, where only its tokens count."""
        key = token_key(self.trained.spec.data.tokenizer, own := self.tasks[task])
        has_same_tokens = key(output) == key(answer) and not output.endswith(UNFINISHED)
        return has_same_tokens or is_right(own, body, answer, output)

    def _can_read(self, task: str, body: str) -> bool:
        try:
            (length,) = self.trained.tokenizer.encode(self.tasks[task], [body], [""])[2]
        except InputError:
            return False
        return length < self.trained.model.settings.context

    def _decode(self, name: str, bodies: list[str], max_tokens: int | None) -> dict[str, str]:
        model, tokenizer, task = self.trained.model, self.trained.tokenizer, self.tasks[name]
        corpus = tokenize(tokenizer, [(task, "direct", (bodies, [""] * len(bodies)))])
        # Each body has its own limit, so that its output does not depend on the others in its batch.
        prompt, answer = self._longest[name]
        growths, written = np.ceil(corpus.prompt_lengths / prompt), dict[int, list[int]]()
        for growth in np.unique(growths):
            samples = np.flatnonzero(growths == growth)
            limit = max_tokens or math.ceil(ROOM * growth * answer)
            written |= continuations(
                model, tokenizer, "direct", corpus, samples, limit, model.settings.context
            )
        self.tokens += int(corpus.prompt_lengths.sum()) + sum(map(len, written.values()))
        return {bodies[n]: answer_text(tokenizer, task, "direct", own) for n, own in written.items()}
