"""Reading an experiment file as plain values, and changing them from the command line."""

import copy
import io
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from complab.config.experiment import spelled_out
from complab.config.presets import SHAPE
from complab.errors import InputError, excerpt, suggest
from complab.inputs.fields import DOTTED_THOUSANDS
from complab.inputs.text import read_text

MAX_MEGABYTES = 1
MAX_VALUES = 100_000
MAX_DEPTH = 32
_LIKELY_THOUSANDS = 20
"""Budgets seldom grow by this factor, so `[1,500]` is doubtful where `[50,200]` is not."""


@dataclass(frozen=True)
class Document:
    """An experiment as plain values, not yet checked."""

    values: dict[str, Any]
    source: str
    """The experiment's name in messages."""
    name: str
    folder: Path
    """The folder that relative paths start from."""

    def with_settings(self, settings: Mapping[str, Any]) -> "Document":
        """A copy in which each dotted path, such as `train.steps`, has a new value."""
        values = copy.deepcopy(self.values)
        for path, value in settings.items():
            *parents, key = path.split(".")
            if key == "model" and isinstance(value, str):
                parents, key = [*parents, key], "preset"
            place = values
            for depth, parent in enumerate(parents):
                place[parent] = {} if place.get(parent) is None else spelled_out(parent, place[parent])
                if not isinstance(place[parent], dict):
                    raise InputError(
                        f"{self.source}: cannot set {path}, as {'.'.join(parents[: depth + 1])} holds no "
                        "settings. Set it as a whole."
                    )
                place = place[parent]
            place[key] = copy.deepcopy(value)
            if key in ("preset", "class") and parents[-1:] == ["model"]:
                for overridden in (*SHAPE, *(["class", "args"] if key == "preset" else ["preset"])):
                    place.pop(overridden, None)
            if key in ("budgets", "search") and value is not None:
                place.pop("search" if key == "budgets" else "budgets", None)
        return replace(self, values=values)

    def to_yaml(self) -> str:
        yaml, text = YAML(typ="safe", pure=True), io.StringIO()
        yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
        yaml.dump(self.values, text)
        return text.getvalue()


def bundled() -> dict[str, Path]:
    """The experiments that come with complab, by name."""
    package = Path(__file__).parents[1]
    # The wheel carries them inside the package; in a checkout they lie beside it.
    folder = package / "experiments" if (package / "experiments").is_dir() else package.parent / "experiments"
    return {
        path.relative_to(folder).with_suffix("").as_posix(): path for path in sorted(folder.rglob("*.yaml"))
    }


def load_document(experiment: str | Path | Mapping[str, Any]) -> Document:
    """An experiment from a file, from the name of a bundled one, or from the values themselves."""
    if isinstance(experiment, Mapping):
        return Document(plain(experiment, "experiment"), "experiment", "experiment", Path.cwd())
    path, name = Path(experiment), Path(experiment).stem
    if path.suffix == ".py":
        raise InputError(
            f"{experiment}: not an experiment. Name it in a YAML file, as `family: {path.name}`."
        )
    if (path / "sweep.json").exists() and path.as_posix() not in bundled():
        raise InputError(
            f"{experiment}: is a sweep's folder. To resume, run its experiment with `--out {experiment}`."
        )
    if not path.is_file():
        known = bundled()
        if (key := path.as_posix().removesuffix(".yaml")) not in known:
            near = [*known, *(file.as_posix() for file in sorted(path.parent.glob("*.y*ml"))[:20])]
            raise InputError(f"{experiment}: no such file or bundled experiment. {suggest(key, near)}")
        path, name = known[key], key.replace("/", "-")
    # Text pasted from a web page brings no-break spaces.
    values = parse_yaml(read_text(path, MAX_MEGABYTES).replace("\xa0", " "), str(experiment))
    if not isinstance(values, dict):
        raise InputError(f"{experiment}: expected `key: value` lines, starting with one like `family: hss`.")
    return Document(values, str(experiment), name, path.resolve().parent)


def parse_setting(text: str) -> tuple[str, Any]:
    """`train.steps=2k` as a path and a value."""
    path, equals, value = text.partition("=")
    if not equals or not all(path.strip().split(".")):
        raise InputError(f"--set {text}: expected KEY=VALUE, such as `--set train.steps=500`.")
    return path.strip(), parse_yaml(value, f"--set {path}")


def parse_yaml(text: str, source: str) -> Any:
    """YAML as plain values, within the limits, and with no number read otherwise than it was meant."""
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
    """Check size and numbers. An alias counts at each use: a few can stand for billions of values."""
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
    """Refuse commas that may mark thousands or decimals: YAML reads `[1,500, 2,250]` as four numbers."""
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
    """A copy of `value` in plain JSON types, in which no two places share an object as YAML aliases do."""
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
