"""The keys of an experiment file."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, StrictBool, model_validator

from complab.config.curriculum import Curriculum
from complab.config.settings import GROUPS, Format, Positive, SelfTrainingSettings
from complab.errors import excerpt
from complab.inputs.counts import parse_count
from complab.inputs.fields import Count, Natural, Real, Settings, keys_of
from complab.tables.columns import BASELINE_ARM
from complab.tasks.family_files import FamilyFiles, FileForm

FORMAT_VERSION = 1
MAX_BUDGET = 10**9
MAX_SEEDS = 10_000
NEEDED = "needed"
EACH = "each"
_SHORTHANDS = {"model": "preset", "curriculum": "size", "self_training": "problems"}
"""The groups that can be written as a single value, and the key that this value then has."""
ALL_ROWS = "all"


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
Seed = Annotated[Natural, Field(lt=2**31)]


def _budget(value: object, words: tuple[str, ...] = (ALL_ROWS,)) -> int | str:
    if value in words:
        return str(value)
    if not 1 <= (budget := parse_count(value)) <= MAX_BUDGET:
        raise ValueError(f"give a budget from 1 to {MAX_BUDGET:,}, or `{'` or `'.join(words)}`")
    return budget


BudgetOrAll = Annotated[int | str, PlainValidator(lambda value: _budget(value))]


class Search(Settings):
    low: Budget
    """The small end of the range to look in first."""
    high: Budget
    """The large end. The search goes outside the range when its runs point there."""
    limit: Budget | None = None
    """The largest budget that it may ever try. By default 16 times `high`, or what the task can supply."""
    precision: Annotated[Real, Field(gt=1)] = 2.0
    """Stop when the 95% interval's high end is within this factor of its low end."""
    stop: Literal["precision", "verdict"] = "precision"
    """`verdict` also stops as soon as every verdict that rests on the curve is conclusive."""
    min_runs: Count = 8
    """Runs per curve before it may stop."""
    max_runs: Annotated[Count, Field(le=1000)] = 24
    """The cap on runs per curve."""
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


class Share(Settings):
    budget: Annotated[int | str, PlainValidator(lambda value: _budget(value, (NEEDED, ALL_ROWS)))]
    """Distinct problems of the sub-task, `all` of its file's, or `needed` for its measured N*."""
    weight: Positive = 1.0
    """Its share of each batch, against 1 for the composed task."""


ALL_SUBTASKS = "all"


def _shares(value: object) -> object:
    shares = value if isinstance(value, dict) else {ALL_SUBTASKS: value}
    return {name: share if isinstance(share, dict) else {"budget": share} for name, share in shares.items()}


class Layer(Settings):
    """What can be set for the whole experiment, for one task or for one arm."""

    nested_keys: ClassVar[dict[str, str]] = {
        key: name for name, group in GROUPS.items() for key in keys_of(group)
    }
    """The group that each setting belongs in, for the message when it is written outside."""

    sizes: Group = {}
    """Problem sizes. Each applies to every task of the family that has it."""
    data: Group = {}
    """Tokens and splits."""
    model: Annotated[Group, _or_short("model")] = {}
    """A preset's name, or settings, which may include a `preset`."""
    train: Group = {}
    """The optimiser, the loss and when to stop."""


class Sweep(Layer):
    budgets: (
        Annotated[tuple[BudgetOrAll, ...], BeforeValidator(_as_list), AfterValidator(_no_repeats)] | None
    ) = None
    """Numbers of distinct training problems, such as `[500, 2k, 1e4]`. `all` is every row of a file."""
    search: Search | None = None
    """Let the lab choose the budgets, in place of `budgets`."""
    seeds: Annotated[tuple[Seed, ...], BeforeValidator(_seed_list), AfterValidator(_no_repeats)] | None = None
    """Runs per budget (3 by default), or a list of seeds."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.budgets and self.search:
            raise ValueError("`budgets` and `search` are both set. Remove one, or set it to null")
        return self


class Stage(Settings):
    task: Name
    """The task of the run to start from."""
    budget: BudgetOrAll | None = None
    """That run's budget. By default each run's own, which on the same task means the same problems."""
    format: Format = "direct"
    """That run's format."""
    data: Group = {}
    """`data` settings for that run alone."""
    train: Group = {}
    """`train` settings for that run alone. The arm's own `train` does not apply to it."""


class Arm(Sweep):
    learner: Literal["transformer", "climber"] = "transformer"
    """What learns."""
    climber: Group = {}
    """The hill climber's settings."""
    task: Name | None = None
    """The task to measure, if not the composed one."""
    format: Format = "direct"
    """How the measured task is written: the answer alone, after its steps, or after steps that erase."""
    subtasks: Annotated[dict[Name, Share], BeforeValidator(_shares)] | None = None
    """Sub-tasks to mix in: one budget for all, or a budget (and `weight`) for each by name."""
    leave_out: Annotated[tuple[Name, ...], BeforeValidator(_as_list)] = ()
    """Sub-tasks not to mix in. `each` makes one arm for each sub-task."""
    mixing: Literal["tasks", "samples"] = "tasks"
    """Whether a batch is uniform over tasks or over samples."""
    order: Literal["together", "subtasks-first", "subtasks-first-then-together"] = "together"
    """Whether the sub-tasks get a stage of their own first, and whether they then stay in the mix."""
    curriculum: Annotated[Curriculum | None, _or_short("curriculum")] = None
    """The size to grow from easy to hard. The easier problems come out of the budget."""
    self_training: Annotated[SelfTrainingSettings | None, _or_short("self_training")] = None
    """How many further problems, without steps, the model writes its own training samples for."""
    start_from: Stage | None = None
    """Fine-tune the weights of another run."""
    baseline: Literal["own", "alone"] | None = None
    """Whose sub-task runs judge the arm. By default its own if it changes what they would see."""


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
    sizes: Group = {}
    """Other problem sizes. Each value is also scored by itself."""
    combinations: Annotated[float | tuple[tuple[str, ...], ...], PlainValidator(_combinations)] | None = None
    """Combinations to hold out of all training: a share of them, or a list."""
    file: Annotated[str, Field(min_length=1)] | None = None
    """A file of the composed task's prompts and answers."""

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


def _share(target: float) -> float:
    if target > 1:
        example = target / 100 if target <= 100 else 0.95
        raise ValueError(f"is a share of test problems, not a percentage. Write {example:g}")
    return target


class Experiment(Sweep):
    format_version: Annotated[int, BeforeValidator(_version)] = FORMAT_VERSION
    """The version of this file format."""
    name: Name | None = None
    """Shown in the report. By default the file's name."""
    family: Annotated[str | FamilyFiles, PlainValidator(_origin)]
    """`pen`, `perm`, `hss`, `mul`, or your own."""
    scale: Literal["laptop", "paper"] = "laptop"
    """The defaults for `sizes`, `data`, `model` and `train`."""
    target: Annotated[Real, Field(gt=0), AfterValidator(_share)] = 0.95
    """The test accuracy that counts as learned."""
    constant: Count = 10
    """H1 holds if the composed task needs at most this many samples."""
    measure_subtasks: StrictBool = True
    """`false` skips training each sub-task alone. There are then requirements but no verdict."""
    tasks: Annotated[dict[Name, Annotated[Sweep, BeforeValidator(_group)]], BeforeValidator(_group)] = {}
    """Settings for single tasks, by name."""
    arms: dict[Name, Annotated[Arm, BeforeValidator(_group)]] = {BASELINE_ARM: Arm()}
    """The ways of training to compare, by name."""
    tests: Annotated[dict[TestName, Annotated[Test, BeforeValidator(_group)]], BeforeValidator(_group)] = {}
    """Further test sets, by name. Each run is scored on them once, after training."""
    axes: Annotated[
        dict[str, Annotated[tuple[Any, ...], BeforeValidator(_as_list)]], BeforeValidator(_group)
    ] = {}
    """Settings to sweep, such as `sizes.hops: [1, 2, 3]`. Every combination is run."""
