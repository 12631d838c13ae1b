"""YAML as plain values, within limits, and with no number read in another way than it was meant."""

import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from complab.errors import InputError, excerpt
from complab.inputs.counts import DOTTED_THOUSANDS

MAX_VALUES = 100_000
MAX_DEPTH = 32
_LIKELY_THOUSANDS = 20
"""Budgets seldom grow by this factor, so `[1,500]` is doubtful where `[50,200]` is not."""


def parse_yaml(text: str, source: str) -> Any:
    # The parser would take many seconds to find that a long file has too many values.
    bare = re.sub(r"(?m)^ *#.*", "", text) if len(text) > MAX_VALUES else ""
    if max(bare.count(","), len(re.findall(r"[-:?]\s|[\[{]", bare))) > MAX_VALUES:
        raise _too_many(source)
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        if (root := yaml.compose(text)) is None:
            return None
        _check_node(root, source, iter(range(2 * MAX_VALUES)))
        return plain(yaml.constructor.construct_document(root), source)
    except InputError:
        raise
    except (RecursionError, MaxDepthExceededError):
        raise _too_deep(source) from None
    except (YAMLError, ValueError, TypeError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        place = f"{source}, line {mark.line + 1}" if mark else source
        if isinstance(error, DuplicateKeyError):
            raise InputError(f"{place}: {str(problem).partition(' with value')[0]}. Keep one.") from None
        fix = "Indent with spaces, not tabs." if "\t" in text else "Check indents, colons and brackets."
        raise InputError(f"{place}: not valid YAML ({problem}). {fix}") from None


def _check_node(node: Node, source: str, allowance: Iterator[int]) -> None:
    """An alias counts at each use, since a few lines of them can stand for billions of values."""
    if next(allowance, None) is None:
        raise _too_many(source)
    if isinstance(node, ScalarNode):
        if DOTTED_THOUSANDS.fullmatch(node.value):
            node.tag = "tag:yaml.org,2002:str"  # as text, a rate can still read it, and a count refuses it
        return
    children = list(itertools.chain(*node.value)) if isinstance(node, MappingNode) else node.value
    _check_commas(children, isinstance(node, MappingNode), source)
    for child in children:
        _check_node(child, source, allowance)


def _check_commas(children: list[Node], in_mapping: bool, source: str) -> None:
    """YAML ends a value at each comma, so that `[1,500, 2,250]` is four numbers."""
    pairs = [
        (left, right)
        for left, right in itertools.pairwise(children)
        if all(isinstance(n, ScalarNode) and not n.style and n.value.isdecimal() for n in (left, right))
    ]
    tight = [(left, right) for left, right in pairs if right.start_mark.index - left.end_mark.index == 1]
    for left, right in tight:
        is_thousands = len(left.value) <= 3 and len(right.value) == 3
        mixed_spacing = len(tight) < len(pairs) and (is_thousands or left.value == "0")
        steep = is_thousands and (
            right.value[0] == "0" or int(right.value) >= _LIKELY_THOUSANDS * int(left.value)
        )
        if in_mapping or mixed_spacing or steep:
            number = f"{left.value}{'' if is_thousands and left.value != '0' else '.'}{right.value}"
            raise InputError(
                f"{source}, line {left.start_mark.line + 1}: `{left.value},{right.value}` is ambiguous. "
                f"Write {number} for one number, or put a space after the comma for two."
            )


def plain(value: Any, source: str) -> Any:
    """A copy in plain JSON types, in which no two places share an object as YAML aliases do."""
    allowance: Iterator[int] = iter(range(MAX_VALUES))

    def convert(item: Any, depth: int) -> Any:
        if next(allowance, None) is None:
            raise _too_many(source)
        if depth > MAX_DEPTH:
            raise _too_deep(source)
        if isinstance(item, Mapping):
            return {str(key): convert(inner, depth + 1) for key, inner in item.items()}
        if isinstance(item, list | tuple | range):
            return [convert(inner, depth + 1) for inner in item]
        if hasattr(item, "tolist"):
            return convert(item.tolist(), depth)
        if item is None or isinstance(item, str | int | float):
            return item
        if isinstance(item, Path):
            return str(item)
        raise InputError(f"{source}: {excerpt(item)} is not a number, text or list. Put it in quotes.")

    return convert(value, 0)


def _too_many(source: str) -> InputError:
    return InputError(f"{source}: more than the limit of {MAX_VALUES:,} values. Shorten it.")


def _too_deep(source: str) -> InputError:
    return InputError(f"{source}: nested deeper than the limit of {MAX_DEPTH} levels. Check the brackets.")
