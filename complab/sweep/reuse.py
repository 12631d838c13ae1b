"""Deciding which stored runs an experiment reuses.

A stored run with the same settings is reused if training it again would give the same result: it has today's
fingerprint, its outputs are scored as they were, and the stopping rule ends it where it ended. Otherwise it
is set aside. It stays on disk under its id, and the new run takes another.
"""

import contextlib
import hashlib
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Set
from typing import Any

from complab.config.own_class import same_code
from complab.config.run import RunSpec
from complab.config.settings import AUTO
from complab.config.study import Study
from complab.data.leakage import Seen, draw_for, hash_can_leak, scored_bodies
from complab.data.named_tests import still_valid
from complab.data.run_data import build_data
from complab.errors import DamagedError, InputError
from complab.files import load_arrays
from complab.inputs.user_code import blamed_on, source_digest
from complab.storage.runs import Result, RunFolder
from complab.sweep.fingerprints import (
    fingerprint,
    had_faulty_optimizer,
    maker_digest,
    pin_samples,
    same_model,
    scored_alike,
)
from complab.sweep.folder import Manifest, SweepFolder
from complab.sweep.replay import can_continue, ends_alike
from complab.tasks.custom import load_family

_SAMPLES = "their samples have changed"
_SCORING = "their answers are scored differently now"
_MODEL = "their model or optimiser has changed"
_STOPPING = "another stopping rule ended them"
_OTHER_LENGTH = "they would end elsewhere under this `max_steps` and `target`"
_CONTINUED = "they can continue as new runs under the higher `max_steps`"
_LEAKED = "they were tested on problems that training gave away"
_UNVERIFIABLE = "their task has changed, and they have no fingerprint to compare"
_OLD_OPTIMIZER = "an earlier version of complab applied its optimiser wrongly to them"
_UNWANTED = "this experiment does not ask for them"
_UNWANTED_SO_FAR = "tuning does not ask for them so far"

_CODE_DIGEST = re.compile(r'[-@][0-9a-f]{12}(?=")')
"""The digest at the end of a task's version, or of a pinned class."""


class Reuse:
    """The runs in a sweep's folder, as candidates for a study's runs.

    With `record`, a stored run that passes gets today's fingerprint, and loses the scores of named test sets
    that have changed.
    """

    def __init__(self, study: Study, folder: SweepFolder, record: bool) -> None:
        self._study, self._folder, self._record = study, folder, record
        pin_samples(study)
        self._stored: dict[str, RunSpec] = {}
        self._by_settings: dict[str, list[str]] = defaultdict(list)
        for path in sorted(folder.runs.glob("*")):
            with contextlib.suppress(InputError):  # a result that has lost its config.json still counts
                self._stored[path.name] = RunFolder(path).read_spec()
                self._by_settings[_settings_of(self._stored[path.name])].append(path.name)
        self._ids: dict[tuple[str, ...], str] = {}
        self._continued: dict[str, str] = {}
        """By the id that a run's settings give, the stored run whose first cycles it takes over."""
        self._set_aside: dict[str, str] = {}
        """Why each stale run is not reused."""
        self._sound_weights: set[str] = set()
        self._test_metrics: dict[str, set[str]] = defaultdict(set)
        """The named test sets that each resolved run is to log."""

    def resolve(self, spec: RunSpec) -> RunSpec:
        """`spec` under the id of the stored run that it reuses, or else under an id that is free."""
        if spec.start_from:
            spec = spec.changed(start_from=self.resolve(spec.start_from))
        if (key := (spec.id, *spec.subsets)) not in self._ids:
            self._ids[key] = self._reusable_id(spec) or self._free_id(spec)
        self._test_metrics[self._ids[key]] |= {test.metric for test in spec.tests if test.logged}
        if earlier := self._continued.get(spec.id):
            spec = spec.changed(continues=earlier)
        return _stored_as(spec, self._ids[key])

    def result_of(self, spec: RunSpec, is_stage: bool) -> Result | None:
        """A resolved run's stored result, if it has one.

        Raises DamagedError, and moves the result away, if it or weights that are still needed are damaged.
        """
        folder = self._folder.run(spec.id)
        try:
            if not (result := folder.read_result()):
                return None
            needs_weights = is_stage or (spec.learning.has_network and folder.unscored(spec, result))
            if needs_weights and result.stopped != "diverged" and spec.id not in self._sound_weights:
                load_arrays(folder.weights)
                self._sound_weights.add(spec.id)
        except DamagedError:
            folder.result.replace(folder.result.with_suffix(".damaged"))
            raise
        if folder.progress.exists():  # its worker was killed just after writing the result
            folder.finish(result)
        return result

    def summary(self, reused: Set[str], earlier: Manifest | None) -> str | None:
        """How many finished runs are reused, and why those of the folder's last experiment are not."""
        reasons = dict(self._why_unused(earlier, reused)) if earlier else {}
        listed = set(earlier.run_ids if earlier else self._set_aside) - reused
        reasons |= {run_id: self._set_aside[run_id] for run_id in sorted(listed) if run_id in self._set_aside}
        counts = Counter(why for run_id, why in reasons.items() if self._is_finished(run_id))
        if not (reused or counts):
            return None
        causes = "; ".join(f"{count:,} because {why}" for why, count in counts.most_common())
        set_aside = f" Setting aside {counts.total():,}, which stay on disk: {causes}." if counts else ""
        unlogged = sum(map(self._lacks_test_curves, reused))
        advice = f" {unlogged:,} of those reused lack the curves of `log_tests`, which take a new `--out`."
        return f"Reusing {len(reused):,} finished runs.{set_aside}{advice * bool(unlogged)}"

    def _lacks_test_curves(self, run_id: str) -> bool:
        metrics = self._test_metrics.get(run_id)
        return bool(
            metrics and any(metrics - row.keys() for row in self._folder.run(run_id).read_validations())
        )

    def _reusable_id(self, spec: RunSpec) -> str | None:
        def preference(run_id: str) -> tuple[bool, bool, int]:
            return not self._is_finished(run_id), run_id != spec.id, self._stored[run_id].train.limit

        for run_id in sorted(self._by_settings[_settings_of(spec)], key=preference):
            with blamed_on(str(spec.family), f"checking run {run_id}"):
                why = self._why_stale(_stored_as(spec, run_id), self._stored[run_id])
            if not why:
                if self._is_finished(run_id):
                    self._continued.pop(spec.id, None)
                return run_id
            self._set_aside[run_id] = why
            if why == _CONTINUED:
                self._continued[spec.id] = run_id
        return None

    def _free_id(self, spec: RunSpec) -> str:
        further = (hashlib.sha256(f"{spec.id} {n}".encode()).hexdigest()[:16] for n in itertools.count(1))
        return next(run_id for run_id in itertools.chain([spec.id], further) if run_id not in self._stored)

    def _why_stale(self, spec: RunSpec, stored: RunSpec) -> str | None:
        folder = self._folder.run(spec.id)
        if not all(map(same_code, stored.own_classes, spec.own_classes)):
            return _MODEL
        then, result = folder.read_fingerprint(), folder.sound_result()
        same_length = (stored.train.limit, stored.train.target) == (spec.train.limit, spec.train.target)
        if not (same_length or result):
            return _OTHER_LENGTH
        if same_length and then and then.made_by and then.made_by == maker_digest(spec):
            self._update_config(spec, stored)
            return None
        if not then and (why := _why_unfit_without_fingerprint(spec, stored, result)):
            return why
        if not (then or result or folder.checkpoint.exists()):
            return None  # it has not started
        data = build_data(spec) if spec.learning.has_network else None
        if data and not then and had_faulty_optimizer(spec, len(data.tokenizer)):
            return _OLD_OPTIMIZER
        now = fingerprint(spec, data)
        if then and then.samples != now.samples:
            return _SAMPLES
        if (then and then.scoring != now.scoring) or (data and result and not scored_alike(data, result)):
            return _SCORING
        if then and not same_model(then, now):
            return _MODEL
        if data and result and not ends_alike(spec, data, result, history := folder.read_validations()):
            if same_length:
                return _STOPPING
            return _CONTINUED if can_continue(spec, data, result, history, folder) else _OTHER_LENGTH
        if self._record:
            test_counts = folder.read_test_counts()
            # Under `made_by` this check is not made again, so the scores that it cannot cover must go.
            others = {} if now.made_by else {k: v for k, v in test_counts.items() if k not in spec.subsets}
            if (valid := others | still_valid(spec, test_counts)) != test_counts:
                folder.write_test_counts(valid)
            folder.write_fingerprint(now)
        self._update_config(spec, stored)
        return None

    def _update_config(self, spec: RunSpec, stored: RunSpec) -> None:
        """Have `complab.load` find the run's code where it is now, and know it for unchanged."""
        if self._record and spec.model_dump(exclude={"tests"}) != stored.model_dump(exclude={"tests"}):
            self._folder.run(spec.id).write_spec(spec)

    def _why_unused(self, earlier: Manifest, reused: Set[str]) -> Iterator[tuple[str, str]]:
        curves = {(curve.task, curve.arm, str(curve.axes)): curve for curve in self._study.curves}
        for run in (*earlier.cells, *earlier.trials):
            if run.run_id in reused or not (stored := self._stored.get(run.run_id)):
                continue
            changed = []
            if curve := curves.get((run.task, run.arm, str(run.axes))):
                budgets = {source.task: source.budget for stage in stored.stages for source in stage.sources}
                needed = {need.task: budgets.get(need.task, 1) for need in curve.needs}
                now = curve.spec(stored.budget, stored.seed, stored.stages[-1].seed, needed)
                # The winner may not be known yet, so a tuned run is compared with the nearest candidate.
                tuned = (candidate.applied_to(now) for candidate in curve.candidates)
                nearest = min(tuned, key=lambda spec: len(_changed_keys(spec, stored)), default=now)
                changed = _changed_keys(self.resolve(nearest), stored)
            unwanted = _UNWANTED_SO_FAR if curve and curve.candidates else _UNWANTED
            yield run.run_id, f"they differ in {', '.join(changed[:4])}" if changed else unwanted

    def _is_finished(self, run_id: str) -> bool:
        return self._folder.run(run_id).result.exists()


def _stored_as(spec: RunSpec, run_id: str) -> RunSpec:
    return spec if run_id == spec.id else spec.changed(stored_as=run_id)


def _settings_of(spec: RunSpec) -> str:
    """What a run's id hashes, without the digests of code and samples, or what only decides where it ends."""
    values = spec.identity()
    if spec.train.steps == AUTO and not spec.train.callbacks:
        values["train"] = {
            k: v for k, v in values["train"].items() if k not in ("max_steps", "target", "patience")
        }
    for source in values["sources"]:
        source.pop("digest", None)
        source.pop("revised", None)
    return _CODE_DIGEST.sub("", json.dumps(values, sort_keys=True))


def _changed_keys(now: RunSpec, stored: RunSpec) -> list[str]:
    """The dotted keys of the settings in which two runs differ."""

    def flattened(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
        if path == "sources":
            yield from (pair for source in value for pair in flattened(source))
        elif isinstance(value, dict):
            yield from (pair for key in value for pair in flattened(value[key], f"{path}.{key}".lstrip(".")))
        else:
            yield path, str(value)

    ours, theirs = (set(flattened(json.loads(_settings_of(spec)))) for spec in (now, stored))
    names = {"start_from": "their first stage", "version": "their task's version or data file"}
    return sorted({names.get(path, f"`{path}`") for path, _ in ours ^ theirs})


def _why_unfit_without_fingerprint(spec: RunSpec, stored: RunSpec, result: Result | None) -> str | None:
    """Why a run that has not started, or is of version 0.1 or 0.2, does not fit today's tasks."""
    family = load_family(spec.family)
    for task, now, then in zip(spec.tasks(), spec.sources, stored.sources, strict=True):
        if then.version not in (now.version, family.version(task, source_digest)):
            return _UNVERIFIABLE
        if then.digest not in ("", now.digest):
            return _SAMPLES
    if stored.sources[0].digest or not result:
        return None
    # Version 0.1 stored no digest, but its results quote a few test problems.
    if hash_can_leak(spec) and Seen.by(spec).contains(scored_bodies(spec, None)).any():
        return _LEAKED
    task = spec.tasks()[0]
    drawn = draw_for(spec, task, "test", spec.data.test_size)
    tested = {(task.prompt(body), answer) for chunk in drawn for body, answer in zip(*chunk, strict=True)}
    return None if all((each.prompt, each.expected) in tested for each in result.mistakes) else _SAMPLES
