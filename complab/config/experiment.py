"""The keys of an experiment file."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, StrictBool, model_validator

from complab.columns import BASELINE_ARM
from complab.config.settings import (
    AUTO,
    GROUPS,
    ComposerSettings,
    Curriculum,
    Format,
    Positive,
    SelfTrainingSettings,
)
from complab.errors import excerpt
from complab.inputs.fields import Count, Natural, Real, Settings, keys_of, parse_count
from complab.tasks.family_files import FamilyFiles, FileForm

FORMAT_VERSION = 1
MAX_BUDGET = 10**9
MAX_SEEDS = 10_000
NEEDED = "needed"
EACH = "each"
ALL_ROWS = ALL_SUBTASKS = "all"
_SHORTHANDS = {"model": "preset", "curriculum": "size", "self_training": "problems"}
"""The groups that can be written as a single value, and the key that this value then has."""


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple | dict) else [value]


def _no_repeats(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if not values:
        raise ValueError("the list is empty. Give at least one value")
    seen = set()
    for value in values:
        if value in seen:
            raise ValueError(f"{value} is listed twice. List each value once")
        seen.add(value)
    return values


def _seed_list(value: object) -> object:
    if isinstance(value, list | tuple):
        return value
    if not 1 <= (count := parse_count(value)) <= MAX_SEEDS:
        raise ValueError(f"give a number of seeds from 1 to {MAX_SEEDS:,}, or a list of seeds")
    return list(range(count))


def _name(value: object) -> str:
    text = str(value) if isinstance(value, str | int | float) and not isinstance(value, bool) else ""
    if not (text and text == text.strip() and text.isprintable() and len(text) <= 100):
        raise ValueError(
            f"{excerpt(value)} is not a name. Use 1-100 printable characters, in quotes if need be"
        )
    return text


def _group(value: object) -> object:
    """A key with nothing after it, which YAML reads as null, as an empty group."""
    return {} if value is None else value


def spelled_out(group: str, value: object) -> object:
    """`model: 50k` as `model: {preset: 50k}`, and so on. Anything else stays as it is."""
    is_short = group in _SHORTHANDS and isinstance(value, str | int | float)
    return {_SHORTHANDS[group]: value} if is_short else value


def _or_short(group: str) -> BeforeValidator:
    return BeforeValidator(lambda value: spelled_out(group, value))


Budget = Annotated[Count, Field(le=MAX_BUDGET)]
Name = Annotated[str, BeforeValidator(_name)]
Group = Annotated[dict[str, Any], BeforeValidator(_group)]
"""Settings that are validated only after their layers are merged."""
Seed = Annotated[Natural, Field(lt=2**31)]


def _budget(value: object, words: tuple[str, ...] = (ALL_ROWS,)) -> int | str:
    if value in words:
        return str(value)
    if not 1 <= (budget := parse_count(value)) <= MAX_BUDGET:
        raise ValueError(f"give a budget from 1 to {MAX_BUDGET:,}, or `{'` or `'.join(words)}`")
    return budget


BudgetOrAll = Annotated[int | str, PlainValidator(lambda value: _budget(value))]


class Search(Settings):
    """An adaptive search for N*, which places each run at the budget where it tells most. Its runs depend
    neither on the number of workers nor on which finish first.
    """

    low: Budget
    """The small end of the range of budgets to look in first."""
    high: Budget
    """The large end of that range. The search leaves the range when its runs point outside."""
    limit: Budget | None = None
    """The largest budget to try. By default 16 times `high`, or what the task can supply."""
    precision: Annotated[Real, Field(gt=1)] = 2.0
    """Stop when the ends of N*'s 95% interval are within this factor."""
    stop: Literal["precision", "verdict"] = "precision"
    """`verdict` also stops once every verdict that rests on the curve has probability 0.95."""
    min_runs: Count = 8
    """Runs per curve before the search may stop."""
    max_runs: Annotated[Count, Field(le=1000)] = 24
    """The most runs per curve."""
    parallel: Annotated[Count, Field(le=64)] = 2
    """Runs of one curve that may be in flight at once. More fills a cluster, but each tells less."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high:
            raise ValueError("`low` is above `high`. Swap them")
        if self.limit and self.limit < self.high:
            raise ValueError("`limit` is below `high`. Raise it, or lower `high`")
        if self.min_runs > self.max_runs and "min_runs" in self.model_fields_set:
            raise ValueError("`min_runs` is above `max_runs`. Lower it, or raise `max_runs`")
        return self


class SubtaskMix(Settings):
    """One sub-task's part in an arm's training mixture. A bare value stands for its `budget`."""

    budget: Annotated[int | str, PlainValidator(lambda value: _budget(value, (NEEDED, ALL_ROWS)))]
    """Distinct problems of the sub-task. `all` is every training row of its file, and `needed` its measured
    N*, at which half of its own runs pass.
    """
    weight: Positive = 1.0
    """The sub-task's share of each batch, against 1 for the composed task."""


def _mixture(value: object) -> object:
    """`subtasks` by name, each with a `budget`, whichever shorthand it was written in."""
    if isinstance(value, list):
        raise ValueError("expected one budget, or a budget for each name, as in `{a: 1k, b: 4k}`")
    by_name = value if isinstance(value, dict) else {ALL_SUBTASKS: value}
    return {name: mix if isinstance(mix, dict) else {"budget": mix} for name, mix in by_name.items()}


class Layer(Settings):
    """Settings that can be given for the whole experiment, for one task or for one arm."""

    nested_keys: ClassVar[dict[str, str]] = {
        key: name for name, group in GROUPS.items() for key in keys_of(group)
    }
    """The group that each setting belongs in, for the message when it is written outside."""

    sizes: Group = {}
    """Problem sizes, such as `{hops: 3, pairs: [8, 9]}`. Each applies to every task that has it."""
    data: Group = {}
    """Tokenisation, splits and data augmentation."""
    model: Annotated[Group, _or_short("model")] = {}
    """The architecture and its size. `model: 28m` is short for `model: {preset: 28m}`."""
    train: Group = {}
    """The optimiser, the learning-rate schedule, the loss and early stopping."""


Tune = str | dict[str, tuple[Any, ...]]
"""`auto`, or the values to try by path."""


def _tune(value: object) -> Tune:
    if value == AUTO:
        return AUTO
    if value is False:
        return {}
    if not isinstance(value, dict):
        raise ValueError(
            f"must be `{AUTO}`, `false` or like {{train.weight_decay: [0.1, 0.5]}}, not {excerpt(value)}"
        )
    lists = dict(_by_path(value))
    for path, values in lists.items():
        group, _, key = path.partition(".")
        if group not in ("model", "train") or not all(key.split(".")):
            raise ValueError(f"{excerpt(path)} is not a path in `model` or `train`, like `model.dropout`")
        if not values:
            raise ValueError(f"the list of {path} is empty. Give at least one value")
    return lists


def _by_path(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Nested keys, as `--set` writes them, as dotted paths."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _by_path(value, f"{prefix}{key}.")
        else:
            yield prefix + key, tuple(value) if isinstance(value, list | tuple) else (value,)


class CurveSettings(Layer):
    """The settings of some runs, and the budgets and seeds to train them at."""

    budgets: (
        Annotated[tuple[BudgetOrAll, ...], BeforeValidator(_as_list), AfterValidator(_no_repeats)] | None
    ) = None
    """Numbers of distinct training problems, such as `[500, 2k, 1e4]`. `all` is every row of a file."""
    search: Search | None = None
    """An adaptive search that chooses the budgets, in place of `budgets`."""
    seeds: Annotated[tuple[Seed, ...], BeforeValidator(_seed_list), AfterValidator(_no_repeats)] | None = None
    """Runs per budget (3 by default), or a list of seeds. A search counts up from the lowest."""
    tune: Annotated[Tune, PlainValidator(_tune)] | None = None
    """Settings of `model` and `train` to choose from on validation data, for each curve: lists by path, as in
    `{train.weight_decay: [0.1, 0.5]}`, or `auto` for a built-in shortlist. Each combination, up to 64, costs
    four runs. A task's or an arm's replaces the top level's, and `false` turns that off.
    """

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.budgets and self.search:
            raise ValueError("`budgets` and `search` are both set. Remove one, or set it to null")
        return self


class Stage(Settings):
    """A first stage, whose weights an arm fine-tunes."""

    task: Name
    """The first stage's task."""
    budget: BudgetOrAll | None = None
    """The first stage's budget. By default each run's own, which on one task means the same problems."""
    format: Format = "direct"
    """The first stage's format."""
    data: Group = {}
    """`data` settings for the first stage alone."""
    train: Group = {}
    """`train` settings for the first stage alone. The arm's own `train` does not apply to it."""


class Arm(CurveSettings):
    """One way of training, to compare with the others. An arm also takes its own `budgets`, `search`,
    `seeds`, `tune`, `sizes`, `data`, `model` and `train`.
    """

    nested_keys = Layer.nested_keys | dict.fromkeys(keys_of(ComposerSettings), "composer")

    learner: Literal["transformer", "climber", "composer"] = "transformer"
    """`transformer` trains the neural network of `model`. `climber` is the hill climber. `composer` trains
    the network on `subtasks`, freezes it, and searches for a program over its calls.
    """
    climber: Group = {}
    """The hill climber's settings."""
    composer: Group = {}
    """The composer's settings."""
    task: Name | None = None
    """The task to measure, if not the composed one."""
    format: Format = "direct"
    """What the model writes for the measured task: the answer alone, its steps first (`scratchpad`), or steps
    that are erased once they return (`pencil`).
    """
    subtasks: Annotated[dict[Name, SubtaskMix], BeforeValidator(_mixture)] | None = None
    """Sub-tasks to mix in: one budget for all, or by name, as in `{pe: 2k, pev: {budget: 4k, weight: 2}}`.
    The name `all` stands for the rest.
    """
    leave_out: Annotated[tuple[Name, ...], BeforeValidator(_as_list)] = ()
    """Sub-tasks not to mix in. `each` makes one arm for each sub-task."""
    mixing: Literal["tasks", "samples"] = "tasks"
    """Whether a batch is uniform over tasks or over samples, times each `weight`."""
    order: Literal["together", "subtasks-first", "subtasks-first-then-together"] = "together"
    """`subtasks-first` trains on the sub-tasks in a first stage, and then on the composed task alone.
    `subtasks-first-then-together` keeps them in the mix. Each stage has the full number of steps. The first
    is trained once per seed and shared by all budgets.
    """
    curriculum: Annotated[Curriculum | None, _or_short("curriculum")] = None
    """An easy-to-hard curriculum, or just its `size`. It does not go with `start_from`."""
    self_training: Annotated[SelfTrainingSettings | None, _or_short("self_training")] = None
    """Self-training, or just its number of `problems`. It needs a `format` with steps."""
    start_from: Stage | None = None
    """Fine-tune the weights of another run."""
    baseline: Literal["own", "alone"] | None = None
    """Whose sub-task runs judge the arm. By default its `own` if its `sizes`, `data`, `model`, `train` or
    `tune` would change them, and otherwise those of the arm `alone`.
    """


def _test_name(name: str) -> str:
    if "." in name:
        raise ValueError("a dot would blur the columns of results.csv. Use `-` in the name")
    return name


def _combinations(value: object) -> float | tuple[tuple[str, ...], ...]:
    if isinstance(value, float) and 0 < value < 1:
        return value
    items: list[Any] = value if isinstance(value, list) else [None]
    listed = [item.split() if isinstance(item, str) else item for item in items]
    if not all(isinstance(parts, list) and len(parts) > 1 for parts in listed):
        raise ValueError(
            f"{excerpt(value)} is neither a share between 0 and 1, such as 0.2, nor a list of "
            "combinations of two or more parts, such as [[a, b], [c, a]]"
        )
    return _no_repeats(tuple(tuple(map(str, parts)) for parts in listed))


class Test(FileForm):
    """A named test set, which has one of `sizes`, `combinations` and `file`. Each run's chosen weights are
    scored on it, and it gets its own N* and verdicts.
    """

    sizes: Group = {}
    """Other problem sizes, such as `{depth: [3, 4]}`. Each value is also scored by itself."""
    combinations: Annotated[float | tuple[tuple[str, ...], ...], PlainValidator(_combinations)] | None = None
    """Combinations of parts to hold out of all training: a share of them, or a list such as `[[a, b], [c,
    a]]`. This changes the training data, and so the run ids.
    """
    file: Annotated[str, Field(min_length=1)] | None = None
    """A data file of the composed task's prompts and answers."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.sizes, self.combinations, self.file))) != 1:
            raise ValueError("give one of `sizes`, `combinations` and `file`")
        if (self.columns or self.pattern) and not self.file:
            raise ValueError("`columns` and `pattern` describe a `file`. Remove them")
        return self


TestName = Annotated[Name, AfterValidator(_test_name)]


def _origin(value: object) -> object:
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        if value.get("tokenizer"):
            raise ValueError("`tokenizer` belongs under `data`. Move it there")
        return FamilyFiles.model_validate(value)
    raise ValueError(
        f"{excerpt(value)} is not a family. Give a name such as `hss`, or the path of a .py file"
    )


def _version(value: object) -> object:
    if value != FORMAT_VERSION:
        raise ValueError(
            f"this complab reads version {FORMAT_VERSION}, not {excerpt(value)}. Upgrade complab"
        )
    return value


def _target(target: float) -> float:
    if target > 1:
        example = target / 100 if target <= 100 else 0.95
        raise ValueError(f"is a share of test problems, not a percentage. Write {example:g}")
    return target


class Experiment(CurveSettings):
    """An experiment trains the composed task in each arm, and each sub-task alone, at every budget and seed.
    The `scale` is overridden by the top level, that by `tasks`, and that by the arm.
    """

    nested_keys = dict.fromkeys({*keys_of(Arm)} - {"task"}, "arms.NAME") | Layer.nested_keys
    """A `task` is left out, since it more likely stands for `tasks`."""

    format_version: Annotated[int, BeforeValidator(_version)] = FORMAT_VERSION
    """The version of this file format."""
    name: Name | None = None
    """Shown in the report. By default the file's name."""
    family: Annotated[str | FamilyFiles, PlainValidator(_origin)]
    """A built-in family such as `pen` (`complab tasks` lists them), a Python file or entry point of your own,
    or data files.
    """
    scale: Literal["laptop", "paper"] = "laptop"
    """The defaults for `sizes`, `data`, `model` and `train`."""
    target: Annotated[Real, Field(gt=0), AfterValidator(_target)] = 0.95
    """The test accuracy that counts as learned."""
    constant: Count = 10
    """H1 holds if the composed task needs at most this many samples."""
    measure_subtasks: StrictBool = True
    """`false` skips training each sub-task alone, which leaves requirements but no verdict."""
    tasks: Annotated[
        dict[Name, Annotated[CurveSettings, BeforeValidator(_group)]], BeforeValidator(_group)
    ] = {}
    """By task name: its own `budgets`, `search`, `seeds`, `tune`, `sizes`, `data`, `model` or `train`."""
    arms: dict[Name, Annotated[Arm, BeforeValidator(_group)]] = {BASELINE_ARM: Arm()}
    """The ways of training to compare, by name."""
    compare_to: Name | None = None
    """The arm that the others are compared with. By default `alone`, or else the first."""
    tests: Annotated[dict[TestName, Annotated[Test, BeforeValidator(_group)]], BeforeValidator(_group)] = {}
    """Further test sets, by a name without a dot: other sizes, held-out combinations or a file."""
    log_tests: StrictBool = False
    """Also score the named test sets at every validation, for the learning curves. That takes time, but
    changes neither training nor run ids, so finished runs are reused and stay without these curves.
    """
    axes: Annotated[
        dict[str, Annotated[tuple[Any, ...], BeforeValidator(_as_list)]], BeforeValidator(_group)
    ] = {}
    """Settings to sweep, such as `{sizes.hops: [1, 2, 3]}`: any path that `--set` takes, except those that
    choose the family, target, budgets or seeds. Each combination, up to 1,000, gets its own curves and
    verdicts, and a numeric axis gets a scaling fit. A sub-task that an axis does not change is trained once.
    """
