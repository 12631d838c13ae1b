"""Making sure that a finished run is reused only while its tasks still give the same samples.

A run's id names each task by its version. A sweep's folder remembers which samples that version stood
for. Once a task gives others, their digest joins the ids, so its runs are new ones.
"""

import contextlib
import itertools
import json
from collections import defaultdict
from functools import cache

from complab.config.named_tests import NamedTest
from complab.config.run import RunSpec, Source
from complab.config.study import Study
from complab.data.digests import digests_of, task_digest
from complab.data.named_tests import portion_digest
from complab.data.seen import Seen, draw_for, hash_can_leak, scored_bodies
from complab.errors import InputError
from complab.storage.runs import RunFolder
from complab.sweep.folder import SweepFolder, run_status
from complab.tasks.base import Task

_RUNS_COMPARED = 4


def pin_samples(study: Study, folder: SweepFolder) -> dict[str, str]:
    """Give the study's sources their digests. Returns each task's first digest in the folder."""
    task_digest.cache_clear()  # a notebook may have reloaded a task since the last sweep
    first, stored = dict[str, str](), cache(lambda: _StoredRuns(folder))
    with contextlib.suppress(InputError):
        first |= folder.read_manifest().first_digests

    def pinned(spec: RunSpec) -> RunSpec:
        sources = []
        for key, source, task, digest in zip(
            _keys(spec), spec.sources, spec.tasks(), digests_of(spec), strict=True
        ):
            if key not in first:
                first[key] = stored().first_digest(key, source, task) or digest
            sources.append(source.model_copy(update={"digest": digest, "revised": digest != first[key]}))
        tests = tuple(_pinned_test(spec, test) for test in spec.tests)
        stage = spec.start_from and pinned(spec.start_from)
        return spec.changed(sources=tuple(sources), start_from=stage, tests=tests)

    for curve in study.curves:
        curve.template = pinned(curve.template)
    return first


def _pinned_test(spec: RunSpec, test: NamedTest) -> NamedTest:
    portions = (p.model_copy(update={"digest": portion_digest(spec, p)}) for p in test.portions)
    return test.model_copy(update={"portions": tuple(portions)})


def was_tested_on_seen(folder: RunFolder, spec: RunSpec) -> bool:
    """Whether a stored run held out problems that it had seen, as one stored without digests may have."""
    with contextlib.suppress(InputError):  # a result that has lost its config.json still counts
        if hash_can_leak(spec) and not folder.read_spec().sources[0].digest:
            return bool(Seen.by(spec).contains(scored_bodies(spec, None)).any())
    return False


def _name(source: Source) -> str:
    return f"{source.task} {source.version} {json.dumps(source.sizes, sort_keys=True)}"


def _keys(spec: RunSpec) -> list[str]:
    """For each source, all that its digest depends on apart from the task's own code and files."""
    return [
        " ".join([_name(source), source.format, *(() if number else spec.model.aux_heads)])
        for number, source in enumerate(spec.sources)
    ]


class _StoredRuns:
    """What a folder's runs tell of a task that its `sweep.json` has no digest of."""

    def __init__(self, folder: SweepFolder) -> None:
        self._digests: dict[str, str] = {}
        self._undigested: dict[str, list[tuple[RunSpec, RunFolder]]] = defaultdict(list)
        for path in sorted(folder.path.glob("runs/*")):
            with contextlib.suppress(InputError):
                spec = RunFolder(path).read_spec()
                for key, source in zip(_keys(spec), spec.sources, strict=True):
                    if source.digest and not source.revised:
                        self._digests[key] = source.digest
                if not spec.sources[0].digest:
                    self._undigested[_name(spec.sources[0])].append((spec, RunFolder(path)))

    def first_digest(self, key: str, source: Source, task: Task) -> str | None:
        """Runs without a digest are judged by the few test problems that their results quote as mistakes."""
        results = ((spec, run_status(run).result) for spec, run in self._undigested[_name(source)])
        quoting = ((spec, result.mistakes) for spec, result in results if result and result.mistakes)
        for spec, mistakes in itertools.islice(quoting, _RUNS_COMPARED):
            drawn = draw_for(spec, task, "test", spec.data.test_size)
            now = {
                (task.prompt(body), answer) for chunk in drawn for body, answer in zip(*chunk, strict=True)
            }
            if any((mistake.prompt, mistake.expected) not in now for mistake in mistakes):
                return "unknown"
        return self._digests.get(key)
