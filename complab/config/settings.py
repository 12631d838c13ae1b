"""The groups of settings that a run has besides `model`: data, training, curriculum, climber and composer.

Run ids leave out what is at its default here, so that a new setting keeps old ids. These defaults can
therefore never change. What users get by default is in `presets`, which overrides them for each scale.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from complab.config.model import ModelSettings
from complab.config.own_class import pin_class, without_place
from complab.errors import InputError, excerpt, located, suggest
from complab.inputs.fields import Count, Natural, Real, Settings, parse_count
from complab.tasks.base import Task
from complab.tasks.registry import sized

Positive = Annotated[Real, Field(gt=0)]
Accuracy = Annotated[Real, Field(gt=0, le=1)]

AUTO = "auto"
MAX_STEPS = 10**9
Steps = Annotated[Count, Field(le=MAX_STEPS)]
Format = Literal["direct", "scratchpad", "pencil"]


class DataSettings(Settings):
    """Tokenisation, splits and data augmentation."""

    tokenizer: Literal["char", "key", "word"] = "char"
    """`char`: a token per character. `key`: a key or a tag is one token, and spaces that carry no information
    are dropped. `word`: a token per word between spaces, for data files and tasks with a `word_list`.
    """
    split: Literal["disjoint", "iid"] = "disjoint"
    """`disjoint`: a hash puts each problem in one split of its whole family, and a budget counts distinct
    problems. `iid`: independent draws, as in Thomm et al. (2024); a budget counts draws, and the column
    `overlap` gives the share of test problems that were trained on.
    """
    validation_size: Annotated[Count, Field(le=1_000_000)] = 1000
    """Validation problems per task, for early stopping and for choosing the checkpoint."""
    test_size: Annotated[Count, Field(le=1_000_000)] = 2000
    """Test problems per task. Unless it is set, a benchmark's whole test split is scored."""
    relabel: StrictBool = False
    """Data augmentation: randomly permute a training sample's interchangeable symbols, such as PEN's keys, on
    each use. A budget counts samples before augmentation, and no permutation of one is tested. It needs the
    `key` tokenizer, and does not go with auxiliary heads.
    """


class ClassSpec(Settings):
    """A user's optimiser, callback or logger: the class, and its constructor's arguments."""

    class_: str = Field(alias="class")
    """`file.py:Class`, relative to the experiment file, or `package.module:Class`. From Python, also the
    class itself.
    """
    args: dict[str, Any] = {}
    """The constructor's keyword arguments."""

    def pinned(self, folder: Path, key: str, versioned: bool = True) -> "ClassSpec":
        return self.model_copy(update={"class_": pin_class(self.class_, folder, f"{key}.class", versioned)})


def _class_list(value: object) -> object:
    """A bare reference stands for `{class: ...}`, and a single entry for a list of one."""
    entries = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [{"class": entry} if isinstance(entry, str) else entry for entry in entries]


def _survive_json(entries: tuple[ClassSpec, ...]) -> tuple[ClassSpec, ...]:
    def has_other_keys(value: object) -> bool:
        if isinstance(value, dict):
            return not all(isinstance(key, str) for key in value) or has_other_keys([*value.values()])
        return isinstance(value, list | tuple) and any(map(has_other_keys, value))

    if has_other_keys([entry.args for entry in entries]):
        raise ValueError("`args` reach the workers as JSON, whose keys are text. Use a list of pairs")
    return entries


ClassList = Annotated[tuple[ClassSpec, ...], BeforeValidator(_class_list), AfterValidator(_survive_json)]


def _optimizer(value: object) -> object:
    if isinstance(value, dict | ClassSpec):
        return ClassSpec.model_validate(value)
    if value not in ("adamw", "muon"):
        raise ValueError(
            f"must be 'adamw', 'muon' or like {{class: 'torch.optim:SGD'}}, not {excerpt(value)}"
        )
    return value


def _steps(value: object) -> object:
    if value == AUTO:
        return value
    if not 1 <= (steps := parse_count(value)) <= MAX_STEPS:
        raise ValueError(f"give a number of steps from 1 to {MAX_STEPS:,}, or `{AUTO}`")
    return steps


def _or_auto(number: str) -> WrapValidator:
    """One message for a value that is neither such a number nor `auto`."""

    def validated(value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f"give {number}, or `{AUTO}`, not {excerpt(value)}") from None

    return WrapValidator(validated)


LearningRate = Annotated[Positive | Literal["auto"], _or_auto("a number above 0")]
WeightDecay = Annotated[Annotated[Real, Field(ge=0)] | Literal["auto"], _or_auto("a number of at least 0")]


class TrainSettings(Settings):
    """The optimiser, the learning-rate schedule, the loss and early stopping."""

    steps: Annotated[int | Literal["auto"], BeforeValidator(_steps)] = 100_000
    """A fixed number of steps, or `auto` to train in learning-rate cycles until the run passes `target` or
    reaches `max_steps`.
    """
    min_steps: Steps = 1000
    """With `auto`: the end of the first learning-rate cycle. Each further cycle doubles the steps."""
    max_steps: Steps = 64_000
    """With `auto`: the step budget T that N* is stated for. When it is raised, runs that passed are reused,
    and the others continue.
    """
    target: Accuracy | None = None
    """With `auto`: the validation accuracy to pass. By default the experiment's `target`."""
    patience: Annotated[Natural, Field(le=30)] = 0
    """No effect. Experiments of version 0.2 may have it."""
    batch_size: Annotated[Count, Field(le=1_000_000)] = 384
    """Samples per step, over all devices and micro-batches."""
    loss: Literal["all", "answer"] = "all"
    """The tokens that the loss covers. It is the mean over those of the whole batch."""
    optimizer: Annotated[Literal["adamw", "muon"] | ClassSpec, BeforeValidator(_optimizer)] = "adamw"
    """`muon` (Jordan et al. 2024) takes the blocks' matrices and leaves the rest to AdamW. Or any
    `torch.optim.Optimizer`, as in `{class: "torch.optim:SGD", args: {momentum: 0.9}}`; its runs
    train alone, never in an ensemble. The `laptop` defaults are tuned for Muon. Any other optimiser gets a
    `learning_rate` of 0.003, and the `paper` defaults of both weight decays and of `decay_share`.
    """
    learning_rate: LearningRate | None = 1e-4
    """The peak rate of AdamW (betas 0.9 and 0.95) or of your optimiser, whose `args.lr` sets it too. `auto`,
    under Muon only, is 0.02 (1000 / N)² for N training samples, kept between 0.003 and 0.02. With `null` your
    optimiser keeps its own rate, and has no schedule. That is the default if its constructor has no `lr` or
    `lr=None`; with `lr=1` the default is 1.
    """
    muon_learning_rate: Positive = 0.02
    """Muon's peak rate."""
    weight_decay: WeightDecay = 0.1
    """Decoupled weight decay of the blocks' matrices. `auto` is 500 / N for N training samples, kept
    between 0.1 and 0.5. With your own optimiser the default is 0.
    """
    other_weight_decay: Annotated[Real, Field(ge=0)] = 0
    """Decoupled weight decay of all other weights, such as embeddings and norm gains. Your own optimiser
    ignores it.
    """
    warmup_steps: Natural = 1000
    """Steps of linear warm-up."""
    decay_share: Annotated[Real, Field(ge=0, le=1)] = 0.3
    """The last share of the steps, up to the limit or to a cycle's end, over which the rate falls linearly to
    zero. The default is 0 for a schedule-free optimiser, which has `train()` and `eval()`.
    """
    clip: Positive = 1.0
    """The gradient's norm is clipped to this value."""
    eval_every: Count = 1000
    """Steps between validations. The last step is always validated."""
    stop_at: Accuracy | None = 0.995
    """Stop early at this validation accuracy, given at least 100 validation problems; `null` turns that off.
    It must be 1 or lie above `target`, or stopped runs would miss the target on test data by chance.
    """
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`bf16` is mixed precision. `auto` takes it on a CUDA device that supports it, unless the model has
    recurrent layers.
    """
    callbacks: ClassList = ()
    """Lightning callbacks, as in `[{class: "mine.py:Norms", args: {}}]` or `["mine.py:Norms"]`. They can
    change training, so their code and `args` enter the run id. Their runs train alone.
    """
    loggers: ClassList = ()
    """Lightning loggers, written as `callbacks` are. They do not enter the run id, so adding one retrains
    nothing. Their runs train alone.
    """

    @property
    def limit(self) -> int:
        """The most steps that a run may take."""
        return self.max_steps if self.steps == "auto" else self.steps

    @property
    def cycle_ends(self) -> list[int]:
        """The steps at which the rate has decayed to zero, and the run may end."""
        doublings = range(((self.limit - 1) // self.min_steps).bit_length() if self.steps == AUTO else 0)
        return [*(self.min_steps * 2**n for n in doublings), self.limit]

    @property
    def last_shared_step(self) -> int | None:
        """The last cycle end up to which a run under any higher `max_steps` takes the same steps.

        None for fixed steps, and with callbacks, which may depend on the run's length.
        """
        if self.steps != AUTO or self.callbacks or self.max_steps < self.min_steps:
            return None
        return self.min_steps << ((self.max_steps // self.min_steps).bit_length() - 1)

    @property
    def own_optimizer(self) -> ClassSpec | None:
        return self.optimizer if isinstance(self.optimizer, ClassSpec) else None

    @property
    def own_classes(self) -> list[str]:
        """The references of the user's optimiser, callbacks and loggers, in that order."""
        return [own.class_ for own in (self.own_optimizer, *self.callbacks, *self.loggers) if own]

    def at_budget(self, budget: int) -> "TrainSettings":
        """The training settings with a number in place of each `auto` rate and weight decay.

        Between its bounds, the decay per epoch is constant (Wang and Aitchison 2024). The rate falls faster,
        because a high one keeps PEN on its plateau from a few thousand samples on.
        """
        auto = {
            "learning_rate": min(max(0.02 * (1000 / budget) ** 2, 0.003), 0.02),
            "weight_decay": min(max(500 / budget, 0.1), 0.5),
        }
        return self.model_copy(update={key: auto[key] for key in auto if getattr(self, key) == AUTO})

    def resolved(self, folder: Path, target: float | None) -> "TrainSettings":
        """A copy of the training settings with classes pinned, and without keys that have no effect."""
        unused = set() if self.optimizer == "muon" else {"muon_learning_rate"}
        unused |= {"other_weight_decay"} if self.own_optimizer else set()
        unused |= set() if self.steps == AUTO else {"min_steps", "max_steps", "target", "patience"}
        values = self.model_copy(update={"target": self.target or target}).model_dump(exclude=unused)
        if own := self.own_optimizer:
            values["optimizer"] = own.pinned(folder, "train.optimizer")
        values["callbacks"] = [each.pinned(folder, "train.callbacks") for each in self.callbacks]
        # A logger changes no result, so an edit to it must neither stop a run nor set one aside.
        values["loggers"] = [each.pinned(folder, "train.loggers", versioned=False) for each in self.loggers]
        return TrainSettings(**values)

    def identity(self) -> dict[str, Any]:
        """The values that enter a run's id."""
        values = self.model_dump(mode="json", exclude_defaults=True, exclude={"loggers"})
        for own in [*values.get("callbacks", ()), *([values["optimizer"]] if self.own_optimizer else ())]:
            own["class"] = without_place(own["class"])
        return values


GROUPS: dict[str, type[Settings]] = {"data": DataSettings, "model": ModelSettings, "train": TrainSettings}
"""The groups that a scale, an experiment, a task and an arm can each set, and that are merged."""


class SelfTrainingSettings(Settings):
    """Self-training as in STaR (Zelikman et al. 2022): the model samples traces at temperature 1, and trains
    on those that end in the right answer. They fill a batch in proportion to their number, up to nine tenths
    of it.
    """

    problems: Annotated[Count, Field(le=100_000)]
    """Further training problems, which have an answer but no steps. They count in `other_samples`, not in the
    budget.
    """
    tries: Count = 1024
    """Problems that are tried after each validation."""


class Level(NamedTuple):
    """One value of a curriculum's size: the task at that value, and its part of the budget."""

    task: Task
    samples: int


class Curriculum(Settings):
    """An easy-to-hard curriculum. The budget is spent in equal shares on each value of one size, from `start`
    up to the task's own. Validation and test problems keep the task's own size.
    """

    size: str
    """The size that grows, such as `hops`."""
    start: Count = 1
    """The size's first value."""
    steps: Natural = 500
    """Steps until the next value joins the training samples. With 0, all are mixed from the start."""

    def easier(self, task: Task) -> list[Task]:
        """`task` at each value below its own, easiest first."""
        values = range(self.start, self._span(task)[0])
        with located(f"it cannot start at {self.start}, so raise `curriculum.start`"):
            return [sized(type(task), "paper", task.model_dump() | {self.size: n}) for n in values]

    def covered(self, task: Task) -> tuple[int, int]:
        """The smallest and the largest value of the size in training."""
        return self.start, self._span(task)[1]

    def levels(self, task: Task, budget: int) -> list[Level]:
        """The levels, easiest first and ending with `task` itself. Each value has an equal share."""
        first, last = self.covered(task)
        share = budget // (last - first + 1)
        # Small problems are few, and only most of them are in the training split.
        levels = [Level(own, min(share, (own.space() or 2 * share) // 2)) for own in self.easier(task)]
        return [*levels, Level(task, budget - sum(level.samples for level in levels))]

    def _span(self, task: Task) -> tuple[int, int]:
        match task.model_dump().get(self.size):
            case (int(low), int(high)):
                return low, high
            case int(value) if not isinstance(value, bool):
                return value, value
        known = [size for size, value in task if type(value) in (int, tuple)]
        fix = suggest(self.size, known) if known else "Remove the key."
        raise InputError(f"task {task.name} has no size {excerpt(self.size)} that can grow. {fix}")


class ClimberSettings(Settings):
    """The search of `learner: climber`, which looks for a table of rules that fits the samples."""

    max_evaluations: Count = 500_000
    """Tables to score before giving up."""
    max_actions: Count = 50_000_000
    """Machine actions to run before giving up, a skipped pass counting as one. It bounds the time."""
    patience: Count = 5000
    """Evaluations without a better score before a restart."""
    penalty: Annotated[Real, Field(ge=0)] = 0.1
    """An entry changed k times since the last gain keeps a tying change with chance 1 / (1 + penalty * k)."""
    shorten: Natural = 1000
    """Evaluations spent on each fitting table, to find a neighbour that fits with fewer actions."""
    fits: Count = 3
    """Fitting tables to find, each from its own start. The one that runs the fewest actions is kept."""


class ComposerSettings(Settings):
    """The search of `learner: composer`, which looks for a short program over calls of learned sub-tasks."""

    network: Literal["trained", "untrained", "none"] = "trained"
    """What answers the calls. The others are controls: the model before its first stage, and no calls."""
    max_texts: Count = 10_000_000
    """Texts for all programs to compute before giving up, each list counting as one more."""
    max_tokens: Count = 1_000_000
    """Tokens for the network to read and write before giving up. Both limits bound the time."""
