"""Refusing, before any training, a named test set that could not be scored."""

from complab.config.named_tests import Portion, size_label
from complab.config.run import RunSpec
from complab.data.corpus import Problems
from complab.data.named_tests import account_of, file_of, problems_of
from complab.data.run_data import check_context, tokenizer_for
from complab.data.seen import Seen, hash_can_leak
from complab.data.tokenizer import Tokenizer
from complab.errors import InputError, excerpt
from complab.sweep.planning.cost import sample_lengths


def check_tests(spec: RunSpec, try_training: bool) -> list[str]:
    """Returns an account of each set that lists its problems.

    With `try_training` the run's training problems are drawn, to see which they leave to test on.
    """
    is_listed = any(not portion.count for portion in spec.portions.values())
    may_leak = bool(spec.tests) and (is_listed or hash_can_leak(spec, at_any_size=True))
    seen = Seen.by(spec, at_any_size=True) if try_training and may_leak else None
    accounts = []
    for test in spec.tests:
        for portion in test.portions:
            try:
                _check_portion(spec, portion, seen)
            except InputError as error:
                sizes = ", ".join(f"{size}={size_label(value)}" for size, value in portion.sizes.items())
                raise InputError(f"tests.{test.name}{sizes and ' at '}{sizes}: {error}") from None
            if seen and not portion.count:
                run = f"task {spec.sources[0].task}, budget {spec.budget:,}, seed {spec.seed}"
                accounts.append(f"Test set {test.name} ({run}): {account_of(spec, portion, seen)}")
    return accounts


def _check_portion(spec: RunSpec, portion: Portion, seen: Seen | None) -> None:
    if portion.count and spec.learning.has_network:
        _estimated(spec, portion)
    one = portion.model_copy(update={"count": min(portion.count, 1)})
    if not problems_of(spec, one, seen)[0]:
        cause = f" {account_of(spec, portion, seen)}" if seen and not portion.count else ""
        raise InputError(
            f"it has no problem that a budget of {spec.budget:,} leaves to test on.{cause} "
            "Change or remove it."
        )
    if spec.learning.has_network:
        spec.learning.implementation.check(spec, _longest(spec, portion))


def _longest(spec: RunSpec, portion: Portion) -> int:
    """The tokens in its longest context. Raises an InputError unless the model can read all of it."""
    task, tokenizer = portion.resized(spec.tasks()[0]), tokenizer_for(spec)
    form, context = spec.sources[0].format, spec.model.context
    # An estimate is no bound. Where it nears the context, try real problems.
    if portion.count and 2 * (longest := _estimated(spec, portion)) <= context:
        return longest
    if portion.file:
        for place, body, answer in file_of(spec, portion).rows:
            try:
                tokenizer.encode(task, [body], [answer])
            except InputError as error:
                raise InputError(f"{portion.file}, {place}: {error}") from None
    longest = Problems.of(task, form, tokenizer, [problems_of(spec, portion, None)]).corpus.longest_context
    check_context(longest, context)
    return longest


def _estimated(spec: RunSpec, portion: Portion) -> int:
    """The same without drawing it, so that sizes far too large are refused at once."""
    task, kind, form = portion.resized(spec.tasks()[0]), spec.data.tokenizer, spec.sources[0].format
    needed = Tokenizer.for_tasks(kind, [task], [task] * (form != "direct")).pieces
    if not spec.model.kind.own_tokenizer and (unknown := set(needed) - set(tokenizer_for(spec).pieces)):
        raise InputError(
            f"its problems can hold {excerpt(min(unknown))}, which is not among the trained model's tokens. "
            "Set the size that adds tokens for training too, under `sizes`."
        )
    return sample_lengths(task, kind, spec.model.pretrained, form, spec.model.context)[2]
