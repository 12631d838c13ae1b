"""The `scratchpad` and `pencil` formats as tokens.

A PENCIL sample is a tree. Each token hangs from the last token of the context that it was written in,
and a reduction hangs copies of the kept tokens from the end of the kept prefix. Stored in the order
of writing, a token's depth is its position in its context, and the depths alone give the tree.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from complab.data.tokenizer import Tokenizer
from complab.tasks.steps import CALL, RETURN, SEP, Reduction, reduce


def reduction_of(tokenizer: Tokenizer) -> Reduction:
    call, sep, returns = (tokenizer.pieces.index(marker) for marker in (CALL, SEP, RETURN))
    return call, sep, returns


@dataclass(frozen=True)
class Tree:
    tokens: list[int]
    depths: list[int]
    copies: list[bool]
    """True for what a reduction carried over. It is context, and never a target again."""


def unfold(prompt: Sequence[int], written: Sequence[int], reduction: Reduction | None) -> Tree:
    """Replay `written`, with its reductions if `reduction` is given."""
    tree = Tree([*prompt], [*range(len(prompt))], [False] * len(prompt))
    context = [*prompt]
    for token in written:
        tree.tokens.append(token)
        tree.depths.append(len(context))
        tree.copies.append(False)
        context.append(token)
        if (
            reduction
            and token == reduction[2]
            and (kept := reduce(context, *reduction[:2], len(prompt))) is not None
        ):
            tree.tokens.extend(context[kept:])
            tree.depths.extend(range(kept, len(context)))
            tree.copies.extend([True] * (len(context) - kept))
    return tree


def context_lengths(prompt: Sequence[int], written: Sequence[int], reduction: Reduction | None) -> list[int]:
    """The length of the context just after each token is written, before any reduction that it causes."""
    if not reduction:
        return list(range(len(prompt) + 1, len(prompt) + len(written) + 1))
    tree = unfold(prompt, written, reduction)
    return [depth + 1 for depth, copy in zip(tree.depths, tree.copies, strict=True) if not copy][
        len(prompt) :
    ]


def repeats_a_context(prompt: Sequence[int], written: Sequence[int], reduction: Reduction) -> bool:
    """Whether two tokens are written in the same context, where greedy decoding would go round for ever."""
    tree = unfold(prompt, written, reduction)
    numbers: dict[tuple[int, int], int] = {}
    """Of each context, by the number of the one before it and its last token."""
    path, written_in = [0], set()
    for token, depth, is_copy in zip(tree.tokens, tree.depths, tree.copies, strict=True):
        del path[depth + 1 :]
        if not is_copy:
            if path[-1] in written_in:
                return True
            written_in.add(path[-1])
        path.append(numbers.setdefault((path[-1], token), len(numbers) + 1))
    return False
