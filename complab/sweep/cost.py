"""What a run will take, estimated without its data."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from complab.config.run import RunSpec
from complab.config.settings import Format
from complab.data.corpus import Problems
from complab.data.run_data import check_context, check_reductions, tokenizer_for
from complab.data.splits import Chunk, stream
from complab.data.tokenizer import PretrainedTokenizer, Tokenizer
from complab.errors import InputError
from complab.tasks.base import Task
from complab.tasks.steps import trace_parts

PROCESS_BYTES = 600 * 2**20
_BYTES_PER_PARAMETER = 16
"""Weights, gradients and two moments, in fp32."""
_HOST_BYTES_PER_PARAMETER = 36
"""The best weights so far, and a checkpoint on its way to disk."""
_BYTES_PER_SAMPLE = 120
"""Offsets, and the set of fingerprints that keeps problems distinct."""
_PROBE_CHARACTERS = 300_000
MAX_CHARACTERS = 1_000_000
"""The most characters in one sample, with its whole trace."""
_CORE_FLOPS, _CORE_LAYER_SECONDS = 170e9, 0.0007
"""A fast core's arithmetic in a second, and its Python time for each layer of a step."""
_LAUNCH_SECONDS = 0.0035
"""Python's time to launch one layer's kernels for a step on a GPU, with no CUDA graph."""


@dataclass(frozen=True)
class Cost:
    longest: int
    """Tokens in the longest context."""
    host_bytes: int
    parameters: int = 0
    width: int = 0
    tokens: float = 0
    """The tokens trained on, if the run goes to its step limit."""
    flops: float = 0
    model_bytes: int = 0
    """Device memory for the weights, gradients and optimiser state."""
    sample_bytes: int = 0
    """Device memory for each sample of a micro-batch."""

    def memory(self, micro_batch: int) -> int:
        return self.host_bytes + self.model_bytes + micro_batch * self.sample_bytes


@cache
def sample_lengths(
    task: Task, kind: str, pretrained: str | None, form: Format, context: int
) -> tuple[float, int, int]:
    """A sample's mean tokens, its most tokens and its longest context. Estimates, for a trace."""
    direct = form == "direct"
    tokenizer = Tokenizer.for_tasks(kind, [task], [] if direct else [task])
    tokenizer = PretrainedTokenizer(pretrained) if pretrained else tokenizer
    # The cheap measures come first, so that sizes far too large are refused at once.
    longest = tokenizer.longest(task) if direct else None
    bound = int(tokenizer.encode(task, longest[:1], longest[1:])[1][0]) if longest else 0
    check_context(bound, context)
    check_context(int(tokenizer.encode(task, *task.draw(stream(0, 0, "lengths"), 1))[1][0]), context)
    corpus = Problems.of(task, form, tokenizer, _probe(task, direct, longest)).corpus
    check_context(corpus.longest_context, context)
    if form == "pencil":
        check_reductions(task, corpus, tokenizer)
    return (
        float(corpus.lengths.mean()),
        max(bound, int(corpus.lengths.max())),
        max(bound, corpus.longest_context),
    )


def _probe(task: Task, direct: bool, longest: tuple[str, str] | None) -> Iterator[Chunk]:
    """Samples to measure: the longer they are, the fewer."""
    count = min(512, 1 + _PROBE_CHARACTERS // len("".join(longest))) if longest else 2048 if direct else 128
    characters = 0
    for body, answer in zip(*task.draw(stream(0, 0, "lengths"), min(count, task.chunk)), strict=True):
        length = len(body) + len(answer if direct else " ".join(trace_parts(task.steps(body), answer)))
        if length > MAX_CHARACTERS:
            raise InputError(
                f"task {task.name}: a sample is over {MAX_CHARACTERS:,} characters long. Lower `sizes`."
            )
        yield [body], [answer]
        if (characters := characters + length) > _PROBE_CHARACTERS:
            return


def estimate(spec: RunSpec) -> Cost:
    tasks = zip(spec.tasks(), spec.sources, strict=True)
    context = spec.model.context if spec.learning.takes_model else sys.maxsize
    lengths = [
        sample_lengths(task, spec.data.tokenizer, spec.model.pretrained, source.format, context)
        for task, source in tasks
    ]
    means, largest, longests = zip(*lengths, strict=True)
    held_out = spec.data.validation_size + spec.data.test_size
    labels = 2 * len(spec.model.aux_heads) + 5 * (spec.sources[0].format == "pencil")
    data_bytes = sum(
        source.budget * (mean * (2 + labels) + _BYTES_PER_SAMPLE) + held_out * (8 * mean + _BYTES_PER_SAMPLE)
        for source, mean in zip(spec.sources, means, strict=True)
    )
    if spec.self_training:  # its problems, its table of outputs, and those again as samples
        data_bytes += spec.self_training.problems * (24 * largest[0] + _BYTES_PER_SAMPLE)
    if not spec.learning.has_network:
        called = estimate(spec.start_from).model_bytes if spec.start_from else 0
        return Cost(longest=max(longests), host_bytes=PROCESS_BYTES + int(4 * data_bytes) + called)

    vocabulary, length = len(tokenizer_for(spec)), float(np.average(means, weights=spec.weights))
    size = spec.model.kind.size(spec.model, vocabulary, min(length, max(longests)))
    tokens = spec.train.limit * spec.train.batch_size * length
    return Cost(
        longest=max(longests),
        host_bytes=PROCESS_BYTES + int(data_bytes) + size.parameters * _HOST_BYTES_PER_PARAMETER,
        parameters=size.parameters,
        width=size.width,
        tokens=tokens,
        flops=tokens * size.flops,
        model_bytes=size.parameters * _BYTES_PER_PARAMETER,
        sample_bytes=int(4 * max(largest) * (size.activations + 3 * vocabulary)),
    )


def core_seconds(spec: RunSpec, cost: Cost) -> float:
    """Roughly how long one fast core takes to train a network to its step limit."""
    return cost.flops / _CORE_FLOPS + spec.train.limit * spec.model.layers * _CORE_LAYER_SECONDS


def gpu_speedup(spec: RunSpec, cost: Cost) -> float:
    """At least how many times as fast as one core a GPU trains this run alone. Below 1 for a small model."""
    return cost.flops / _CORE_FLOPS / (spec.train.limit * spec.model.layers * _LAUNCH_SECONDS)
