"""A run's findings for a reader: what `complab.explain` returns and writes, and the report shows."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from complab.config.named_tests import size_label
from complab.errors import InputError, excerpt
from complab.evaluation.findings import FORMAT_VERSION, Calls, Composition, Feature, Findings, Probe, Rate
from complab.files import check_version, replace_outputs
from complab.report.runs import DetailedRun
from complab.storage.runs import RunFolder

if TYPE_CHECKING:
    from complab.report.figures.layout import PaperFigure, Sheet


FOLDER = "explanation"
"""Where a run's folder keeps its explanations."""
EXPLANATION_FILES = tuple(f"explanation.{suffix}" for suffix in ("json", "pdf", "svg", "png"))


def default_folder(run: Path, test: str | None, sizes: Mapping[str, Any]) -> Path:
    """A folder for each set of problems, so that one explanation never replaces that of another set."""
    return run / FOLDER / quote(_problems_label(test, sizes), safe="=,")


def _problems_label(test: str | None, sizes: Mapping[str, Any]) -> str:
    """The name of a set of problems. It is empty for the usual test set."""
    chosen = sizes if test is None else {"test": test}
    return ",".join(f"{name}={size_label(chosen[name])}" for name in sorted(chosen))


class Explanation(Findings):
    """Where one model goes wrong. Its fields are those of `explanation.json`."""

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """The explanation in an `explanation.json`."""
        try:
            values = json.loads(Path(path).read_bytes())
            check_version(values, Path(path), FORMAT_VERSION)
            return cls.model_validate(values)
        except InputError:
            raise
        except (OSError, ValueError):
            raise InputError(
                f"{path}: not an explanation. Give the JSON file of `complab explain`."
            ) from None

    @property
    def sentences(self) -> list[str]:
        """The findings in words, as `print` shows them."""
        return sentences_of(self)

    def __str__(self) -> str:
        return "\n".join(self.sentences)

    __repr__ = __str__

    def to_json(self) -> dict[str, Any]:
        """The content of `explanation.json`."""
        return self.model_dump(mode="json") | {"sentences": self.sentences}

    def figure(self, style: "Sheet | Sequence[Sheet] | None" = None) -> "PaperFigure":
        """A matplotlib Figure. `style` is as for `complab.figure`."""
        from complab.report.figures.explanation import explanation  # seaborn is slow to import
        from complab.report.figures.layout import read_style

        return explanation(self, telling_features(self), read_style(style))

    def write(self, out: Path) -> None:
        from complab.report.figures.layout import render_figure

        contents = render_figure(self.figure()) | {
            "json": f"{json.dumps(self.to_json(), indent=1)}\n".encode()
        }
        replace_outputs(out, {name: contents[name.rpartition(".")[2]] for name in EXPLANATION_FILES})


def explained_runs(runs: list[DetailedRun]) -> dict[str, tuple[DetailedRun, Explanation]]:
    """For each set of problems, a run that the user has explained, or else the most accurate that errs."""
    finished = sorted((run for run in runs if run.accuracy >= 0), key=lambda run: -run.accuracy)
    folders = [(run, run.detail.folder) for run in finished if run.detail.folder]
    explained = [
        (run, folder, path)
        for run, folder in folders
        for pattern in (EXPLANATION_FILES[0], f"*/{EXPLANATION_FILES[0]}")
        for path in sorted((folder / FOLDER).glob(pattern))
    ]
    stored = [(run, folder, RunFolder(folder).findings) for run, folder in folders if run.accuracy < 1]
    chosen: dict[str, tuple[DetailedRun, Explanation]] = {}
    for run, found in chain(_readable(explained), islice(_readable(stored), 1)):
        chosen.setdefault(_problems_label(found.test, found.sizes), (run, found))
    return chosen


def _readable(files: list[tuple[DetailedRun, Path, Path]]) -> Iterator[tuple[DetailedRun, Explanation]]:
    for run, folder, path in files:
        with contextlib.suppress(InputError):
            if (found := Explanation.read(path)).run_id == folder.name:
                yield run, found


_LEVEL = 0.05
_MOST_NAMED = 2


def sentences_of(findings: Findings) -> list[str]:
    return [
        *_accuracy(findings),
        *(_calls(findings.calls) if findings.calls else ()),
        *_mistakes(findings),
        *_features(findings),
        *(_composition(findings.composition) if findings.composition else ()),
        *map(_probe, findings.probes),
        *([f"There are no probes: {findings.why_no_probes}."] if findings.why_no_probes else ()),
    ]


def telling_features(findings: Findings) -> list[Feature]:
    """The features that accuracy depends on, after Bonferroni's correction, by the variance explained."""
    varying = [feature for feature in findings.features if len(feature.accuracy) > 1]
    return sorted(
        (feature for feature in varying if feature.p_value * len(varying) < _LEVEL),
        key=lambda feature: (
            -sum(rate.of * (rate.value - findings.accuracy.value) ** 2 for rate in feature.accuracy.values())
        ),
    )


def _accuracy(findings: Findings) -> Iterator[str]:
    right, sizes = findings.accuracy, [f"{name}={value}" for name, value in findings.sizes.items()]
    task = f"{findings.task} with {_listed(sizes)}" if sizes else findings.task
    task += f", test set {findings.test}," if findings.test else ""
    yield f"On {task} the model gets {right.count:,} of {right.of:,} test problems right: {_rate(right)}."
    if findings.overlap:
        yield f"It was trained on {round(findings.overlap * right.of):,} of them."
    if findings.right_by_wrong_steps:
        yield f"In {findings.right_by_wrong_steps:,} of the right answers, its steps differ from the task's."


def _mistakes(findings: Findings) -> Iterator[str]:
    if not (wrong := findings.accuracy.of - findings.accuracy.count):
        return

    def share(count: int) -> str:
        return f"{'all ' if count == wrong > 1 else ''}{count:,}"

    places = sorted(findings.places, key=lambda place: -place.first_errors.count)[:_MOST_NAMED]
    counts = {place.name: place.first_errors.count for place in places if place.first_errors.count}
    where = _listed(f"at {name} in {share(count)}" for name, count in counts.items())
    what = ", and ".join(f"in {share(kind.count)} it {kind.name}" for kind in findings.kinds[:_MOST_NAMED])
    of = "" if wrong in counts.values() else f" of {wrong:,}"
    yield f"The first error is {where}{of} wrong answer{'s' * (wrong > 1)}; {what}."
    if len(counts) > 1:
        rates = (f"{_rate(place.first_errors)} at {place.name}" for place in places if place.name in counts)
        yield f"Of the problems that come so far without an error, it errs on {_listed(rates)}."
    example = findings.kinds[0]
    prompt, output, answer = (excerpt(text, 120) for text in (example.prompt, example.output, example.answer))
    yield f"For {prompt} it answers {output}, not {answer}."


def _calls(calls: Calls) -> Iterator[str]:
    yield f"Its program is {calls.program}."
    for rates, which in ((calls.seen, "among"), (calls.outside, "unlike all of")):
        if rates:
            shares = _listed(f"{rate.value:.3f} for {name}" for name, rate in rates.items())
            yield f"The share of its calls that are {which} the first stage's training samples is {shares}."
    for kind in calls.failures[:_MOST_NAMED]:
        prompt, output, answer = (excerpt(text, 120) for text in (kind.prompt, kind.output, kind.answer))
        example = f"for {prompt} it gets {output}" + f", not {answer}" * bool(kind.answer)
        yield f"In {kind.count:,} wrong answer{'s' * (kind.count > 1)}, {kind.name}: {example}."


def _features(findings: Findings) -> Iterator[str]:
    telling = telling_features(findings)
    for feature in telling[:_MOST_NAMED]:
        # By the intervals' ends, since a rare value can have any accuracy by chance.
        best = max(feature.accuracy.items(), key=lambda pair: pair[1].low)
        worst = min(
            (pair for pair in feature.accuracy.items() if pair != best), key=lambda pair: pair[1].high
        )
        ends = (f"{_rate(rate)} at {value}" for value, rate in (best, worst))
        yield f"Accuracy depends on {feature.name}: {_listed(ends)}."
    varying = [feature.name for feature in findings.features if len(feature.accuracy) > 1]
    if varying and not telling and 0 < findings.accuracy.value < 1:
        yield f"These problems show no clear dependence on {_listed(varying, 'or')}."


def _composition(found: Composition) -> Iterator[str]:
    if found.all_right:
        asked = "Given the same bodies" if found.same_body else "On the same problems"
        each = _listed(f"{_rate(rate)} on {name}" for name, rate in found.accuracy.items())
        yield f"{asked} it scores {each}."
    if wrong := found.wrong_despite_all:
        yield (
            f"Of the {wrong.of:,} with {_listed(found.accuracy)} right, it still gets the composition wrong "
            f"in {wrong.count:,}: {_rate(wrong)}."
        )
    if found.first_stage_only:
        yield f"It was trained on {_listed(found.first_stage_only)} only in its first stage."
    if names := [name for name, why in found.not_asked.items() if why == "untrained"]:
        yield f"The run never trained on {_listed(names, 'or')}, so it was not asked for {_them(names)}."
    if names := [name for name, why in found.not_asked.items() if why != "untrained"]:
        yield f"These problems involve no problems of {_listed(names, 'or')} that it could be asked."


def _probe(probe: Probe) -> str:
    layer, best = max(probe.trained.items(), key=lambda pair: pair[1].value)
    control = max(probe.untrained.values(), key=lambda rate: rate.value)
    is_above = best.low > max(control.high, probe.commonest)
    return (
        f"A linear probe reads the label '{probe.label}' best at layer {layer}: {_rate(best)}, "
        f"{'above' if is_above else 'not clearly above'} an untrained model's {_rate(control)} "
        f"and the commonest label's {probe.commonest:.3f}."
    )


def _rate(rate: Rate) -> str:
    return f"{rate.value:.3f} ({rate.low:.3f} to {rate.high:.3f})"


def _them(names: list[str]) -> str:
    return "them" if len(names) > 1 else "it"


def _listed(items: Iterable[str], word: str = "and") -> str:
    *first, last = items
    return f"{', '.join(first)} {word} {last}" if first else last
