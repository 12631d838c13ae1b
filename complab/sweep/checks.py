"""Everything that can be found wrong with a study before any run starts."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from complab.config.arms import Curve
from complab.config.named_tests import EvalSubset, size_label
from complab.config.run import RunSpec
from complab.config.study import Study
from complab.data.corpus import Labeller, Problems
from complab.data.faults import DRAWN_OTHERWISE, check_spacing, drawn_otherwise, quick_faults
from complab.data.leakage import Seen, hash_can_leak, scored_bodies
from complab.data.named_tests import account_of, file_of, problems_of
from complab.data.run_data import build_data, check_context, tokenizer_for
from complab.data.splits import TooFewError, check_supply, largest_budget, stream
from complab.data.tokenizer import Tokenizer
from complab.errors import InputError, excerpt, located
from complab.inputs.user_code import blamed_on
from complab.jobs import implementation_of
from complab.sweep.cost import Cost, estimate, sample_lengths
from complab.tasks.fixed import Fixed
from complab.tasks.registry import FAMILIES, TASKS

_WIDENING = 16
_TRACES_TRIED, _TOKENS_TRIED = 30_000, 10_000_000
_SAMPLES_TRIED = 200_000


@dataclass(frozen=True)
class LargestRun:
    """The largest run of a curve. Under tuning, that of the candidate which takes most memory."""

    spec: RunSpec
    cost: Cost
    accounts: tuple[str, ...] = ()
    """What became of the rows of its data files and named test sets."""


def ceiling(curve: Curve) -> int:
    """The largest budget that a curve can come to."""
    if not curve.search:
        return max(curve.budgets)
    if curve.search.limit:
        return curve.search.limit
    widened = _WIDENING * curve.search.high
    if (spec := curve.template).data.split == "iid":
        return widened
    pool = spec.self_training.problems if spec.self_training else 0
    return max(curve.search.high, min(widened, largest_budget(spec.tasks()[0], spec.withheld) - pool))


def check_study(study: Study) -> dict[Curve, LargestRun]:
    checked = {}
    for curve in study.curves:
        needed = {need.task: ceiling(need) for need in curve.needs}
        with _in(study, curve):
            spec = curve.spec(ceiling(curve), 0, 0, needed)
            cost = _check_stages(spec)
            unbounded = spec.sources[0].format != "direct" or spec.model.kind.own_tokenizer
            if unbounded and 2 * cost.longest > spec.model.context:
                _check_lengths(curve, needed, cost.tokens / spec.train.limit / spec.train.batch_size)
            # A search seldom comes near its ceiling.
            likely = curve.spec(curve.search.high, 0, 0, needed) if curve.search else spec
            drawn = sum(source.budget for stage in likely.stages for source in stage.sources)
            if drawn <= _SAMPLES_TRIED and hash_can_leak(likely):
                scored_bodies(likely, Seen.by(likely))
            tasks = [task for stage in spec.stages for task in stage.tasks()]
            accounts = [f"Task {task.name}: {task.account}" for task in tasks if isinstance(task, Fixed)]
            accounts += _check_tests(likely, try_training=drawn <= _SAMPLES_TRIED or bool(accounts))
            tuned = []
            for candidate in curve.candidates:
                with located(f"tune {candidate.label}"):
                    tuned.append((own := candidate.applied_to(spec), _check_stages(own)))
            spec, cost = max(tuned or [(spec, cost)], key=lambda run: run[1].memory(run[0].train.batch_size))
            checked[curve] = LargestRun(spec, cost, tuple(accounts))
    _check_in_fresh_process(study)
    return checked


def _check_stages(spec: RunSpec) -> Cost:
    if spec.start_from:
        _check_run(spec.start_from)
    if spec.start_from and spec.learning.has_network:
        _check_stage(spec, spec.start_from)
    return _check_run(spec)


def _check_in_fresh_process(study: Study) -> None:
    origin = study.curves[0].template.family
    if isinstance(origin, str) and origin.lower() not in FAMILIES:
        tasks = [task for curve in study.curves for stage in curve.template.stages for task in stage.tasks()]
        for task in drawn_otherwise(origin, list(dict.fromkeys(tasks))):
            raise InputError(f"{study.source}: task {task.name}: {DRAWN_OTHERWISE}")


def _check_lengths(curve: Curve, needed: dict[str, int], length: float) -> None:
    """Traces and subword tokens have no known bound. Where a sample nears the context, try the real ones."""
    runs = [(budget, seed) for budget in curve.budgets for seed in curve.seeds]
    held = curve.template.data.validation_size + curve.template.data.test_size
    if (most := min(_TRACES_TRIED, int(_TOKENS_TRIED / length) - held)) < 1:
        return
    if not 0 < sum(budget for budget, _ in runs) <= most:
        runs = [(min(ceiling(curve), most), curve.seeds[0])]
    for budget, seed in runs:
        build_data(curve.spec(budget, seed, seed, needed))


@contextlib.contextmanager
def _in(study: Study, curve: Curve) -> Iterator[None]:
    origin = curve.template.family
    own_code = isinstance(origin, str) and origin.lower().endswith(".py")
    try:
        with blamed_on(str(origin)) if own_code else contextlib.nullcontext():
            yield
    except InputError as error:
        raise InputError(f"{study.source} ({curve.label}): {error}") from None


def _check_run(spec: RunSpec) -> Cost:
    tasks = spec.tasks()
    for task in tasks:
        if type(task) is not TASKS.get(task.name) and (faults := quick_faults(task)):
            raise InputError(f"task {task.name}: {faults[0]}")
    if spec.sources[0].format != "direct":
        _check_tags(spec)
    if spec.data.relabel:
        _check_relabelling(spec)
    cost = estimate(spec)
    if spec.data.tokenizer == "word":
        check_spacing([task for stage in spec.stages for task in stage.tasks()])
    implementation_of(spec).check(spec, cost.longest)
    if spec.model.aux_heads:
        tokenizer, chunk = tokenizer_for(spec), tasks[0].draw(stream(0, 0, "labels"), 16)
        Labeller(tokenizer, tasks[0], spec.model.aux_heads).label(
            tasks[0], chunk, tokenizer.encode(tasks[0], *chunk)[1]
        )
    for task, _ in spec.levels()[:-1]:
        tokenizer_for(spec).encode(task, *task.draw(stream(0, 0, "levels"), 16))
    if spec.data.split == "disjoint":
        for task, source in zip(tasks, spec.sources, strict=True):
            check_supply(task, "train", source.budget, spec.withheld)
            check_supply(task, "test", spec.data.test_size, spec.withheld)
            if spec.learning.has_network:
                check_supply(task, "validation", spec.data.validation_size, spec.withheld)
        _check_further_supply(spec)
    return cost


def _check_further_supply(spec: RunSpec) -> None:
    """Check the supply of problems for a curriculum and for self-training, which no lower budget mends."""
    for task, count in spec.levels()[:-1]:
        try:
            check_supply(task, "train", count, spec.withheld)
        except TooFewError:
            assert spec.curriculum
            size = spec.curriculum.size
            raise InputError(
                f"curriculum: with {size} {size_label(getattr(task, size))}, task {task.name} has too few "
                f"problems for its share of {count:,}. Raise `curriculum.start`."
            ) from None
    if spec.self_training:
        task, count = spec.tasks()[0], spec.self_training.problems
        try:
            check_supply(task, "train", spec.budget + count, spec.withheld)
        except TooFewError:
            raise InputError(
                f"self_training.problems: task {task.name} has too few problems for {count:,} beside a "
                f"budget of {spec.budget:,}. Lower either."
            ) from None


def _check_tags(spec: RunSpec) -> None:
    """Only the tag tells a model whether to write steps, and a bare answer is scored as wrong."""
    traced, *mixed = spec.tasks()
    for task in mixed:
        if task.tag == traced.tag:
            raise InputError(
                f"subtasks: {task.name} has the tag of {traced.name}, so one prompt would call for steps and "
                f"for none. Add `leave_out: [{task.name}]`, or use `order: subtasks-first`."
            )


def _check_relabelling(spec: RunSpec) -> None:
    tasks = spec.tasks()
    if spec.data.tokenizer != "key":
        raise InputError("data.relabel: it renames whole tokens. Use `data.tokenizer: key`, or remove it.")
    if spec.model.aux_heads:
        raise InputError("data.relabel: the labels of auxiliary heads would keep the old names. Remove one.")
    if not any(task.interchangeable() for task in tasks):
        raise InputError(f"data.relabel: task {tasks[0].name} has no interchangeable pieces. Remove the key.")


def _check_stage(spec: RunSpec, stage: RunSpec) -> None:
    free = dict.fromkeys(("aux_heads", "init", "dropout"))
    if spec.model.identity() | free != stage.model.identity() | free:
        raise InputError("start_from: that run has another model. Give both tasks the same `model`.")
    if (spec.data.tokenizer, spec.data.split) != (stage.data.tokenizer, stage.data.split):
        raise InputError("start_from: that run has another tokenizer or split. Give both tasks the same.")


def _check_tests(spec: RunSpec, try_training: bool) -> list[str]:
    """Check a run's named test sets, and return an account of each that lists its problems.

    With `try_training` the run's training problems are drawn, to see which they leave to test on.
    """
    is_listed = any(not subset.count for subset in spec.subsets.values())
    may_leak = bool(spec.tests) and (is_listed or hash_can_leak(spec, at_any_size=True))
    seen = Seen.by(spec, at_any_size=True) if try_training and may_leak else None
    accounts = []
    for test in spec.tests:
        for subset in test.subsets:
            try:
                _check_subset(spec, subset, seen)
            except InputError as error:
                sizes = ", ".join(f"{size}={size_label(value)}" for size, value in subset.sizes.items())
                raise InputError(f"tests.{test.name}{sizes and ' at '}{sizes}: {error}") from None
            if seen and not subset.count:
                run = f"task {spec.sources[0].task}, budget {spec.budget:,}, seed {spec.seed}"
                accounts.append(f"Test set {test.name} ({run}): {account_of(spec, subset, seen)}")
    return accounts


def _check_subset(spec: RunSpec, subset: EvalSubset, seen: Seen | None) -> None:
    # A composer's first stage has the network that must read the problems.
    reader = spec if spec.learning.has_network else spec.changed(model=spec.stages[-1].model)
    if subset.count and spec.learning.takes_model:
        _estimated(reader, subset)
    one = subset.model_copy(update={"count": min(subset.count, 1)})
    if not problems_of(spec, one, seen)[0]:
        cause = f" {account_of(spec, subset, seen)}" if seen and not subset.count else ""
        raise InputError(
            f"it has no problem that a budget of {spec.budget:,} leaves to test on.{cause} "
            "Change or remove it."
        )
    if spec.learning.takes_model:
        implementation_of(spec).check(spec, _longest(reader, subset))


def _longest(spec: RunSpec, subset: EvalSubset) -> int:
    """The tokens in an eval subset's longest context. Raises an InputError if the model cannot read it."""
    task, tokenizer = subset.resized(spec.tasks()[0]), tokenizer_for(spec)
    form, context = spec.sources[0].format, spec.model.context
    # An estimate is no bound. Where it nears the context, try real problems.
    if subset.count and 2 * (longest := _estimated(spec, subset)) <= context:
        return longest
    if subset.file:
        for place, body, answer in file_of(spec, subset).rows:
            try:
                tokenizer.encode(task, [body], [answer])
            except InputError as error:
                raise InputError(f"{subset.file}, {place}: {error}") from None
    longest = Problems.of(task, form, tokenizer, [problems_of(spec, subset, None)]).corpus.longest_context
    check_context(longest, context)
    return longest


def _estimated(spec: RunSpec, subset: EvalSubset) -> int:
    """An estimate of an eval subset's longest context, so that sizes far too large are refused at once."""
    task, kind, form = subset.resized(spec.tasks()[0]), spec.data.tokenizer, spec.sources[0].format
    needed = Tokenizer.for_tasks(kind, [task], [task] * (form != "direct")).pieces
    if not spec.model.kind.own_tokenizer and (unknown := set(needed) - set(tokenizer_for(spec).pieces)):
        raise InputError(
            f"its problems can hold {excerpt(min(unknown))}, which is not among the trained model's tokens. "
            "Set the size that adds tokens for training too, under `sizes`."
        )
    return sample_lengths(task, kind, spec.model.pretrained, form, spec.model.context)[2]
