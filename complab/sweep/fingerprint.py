"""A run's fingerprint: what its settings cannot show of its samples, its scoring and its model.

A user's task or model may read any file or call any library, and complab's own code may be edited. So they
are compared by what they produce, and not by their source.
"""

import hashlib
import json
from functools import cache
from pathlib import Path

import numpy as np

from complab.config.model import ModelSettings
from complab.config.run import RunSpec
from complab.data.digests import scoring_digest
from complab.data.leakage import draw_for
from complab.data.run_data import RunData
from complab.storage.runs import Fingerprint
from complab.tasks.custom import load_family

_PROBE_TOKENS = 8
_ROUNDING = 1e-3
"""As a share of the largest logit. Processors differ in the order of their sums."""


def fingerprint(spec: RunSpec, data: RunData | None) -> Fingerprint:
    """`data` is None for a learner without a network."""
    has_fresh_model = data is not None and not spec.model.pretrained
    return Fingerprint(
        samples=_data_digest(spec, data) if data else _text_digest(spec),
        scoring="".join(map(scoring_digest, spec.tasks())),
        model=_probe(spec.model.model_dump_json(), len(data.tokenizer)) if data and has_fresh_model else [],
        made_by=maker(spec),
    )


def same_model(first: Fingerprint, second: Fingerprint) -> bool:
    if not (first.model and second.model):
        return first.model == second.model
    (count, *logits), (other_count, *other_logits) = first.model, second.model
    tolerance = _ROUNDING * max(map(abs, logits))
    return count == other_count and np.allclose(logits, other_logits, rtol=0, atol=tolerance)


def maker(spec: RunSpec) -> str:
    """A digest of all the code and data behind a fingerprint, which spares making it again.

    Empty where a user's code takes part, since what that reads is unknown.
    """
    if spec.own_classes or load_family(spec.family).sources:
        return ""
    return _digest([_complab_source(), np.__version__, spec.samples_digest])


def forget_models() -> None:
    _probe.cache_clear()


@cache
def _complab_source() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _data_digest(spec: RunSpec, data: RunData) -> str:
    """Covers every token and auxiliary label that a run is trained, validated or tested on."""
    digest = hashlib.sha256(json.dumps(data.tokenizer.pieces).encode())
    if spec.data.relabel:
        digest.update(json.dumps([task.interchangeable() for task in spec.tasks()]).encode())
    scored = [problems.corpus for problems in (*data.validation, *data.test, data.pool) if problems]
    for corpus in (data.train, *scored):
        for array in (corpus.tokens, corpus.lengths, corpus.prompt_lengths, *corpus.labels.values()):
            digest.update(array.data)
    return digest.hexdigest()[:16]


def _text_digest(spec: RunSpec) -> str:
    task = spec.tasks()[0]
    return _digest(
        [*draw_for(spec, task, "train", spec.budget), *draw_for(spec, task, "test", spec.data.test_size)]
    )


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


@cache
def _probe(settings_json: str, vocabulary: int) -> list[float]:
    """A freshly initialised model's parameter count, then some of its logits for fixed tokens."""
    import torch  # slow to import, and most sweeps are planned without it

    from complab.models.base import make_model

    model = make_model(ModelSettings.model_validate_json(settings_json), vocabulary)
    tokens = torch.arange(min(_PROBE_TOKENS, model.settings.context)) % vocabulary
    with model.evaluating():
        logits = model(tokens[None])[0, -1, -_PROBE_TOKENS:].nan_to_num()
    return [sum(weight.numel() for weight in model.parameters()), *logits.tolist()]
