"""Write the reference pages from the docstrings of the settings, the commands and the public names.

Run it with `make reference`.
"""

import ast
import inspect
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

import complab
from complab.cli import app
from complab.config.experiment import Experiment
from complab.config.layers import merged_groups
from complab.config.presets import MODELS, SCALE_DEFAULTS, SHAPE
from complab.config.settings import GROUPS, ClimberSettings, ComposerSettings
from complab.config.tuning import SHORTLIST
from complab.inputs import fields
from complab.tasks.registry import FAMILIES, sized

NOTICE = "<!-- Generated from docstrings by `make reference`. Edit those, not this page. -->"
SCALES = sorted(SCALE_DEFAULTS)
MERGED_GROUPS = {**GROUPS, "arms.NAME.climber": ClimberSettings, "arms.NAME.composer": ComposerSettings}
"""Groups that an experiment holds as plain dicts, since they are validated only after merging."""
INTERNAL_KEYS = {"family.tokenizer"}
TYPE_NAMES = {int: "integer", float: "number", str: "text", bool: "boolean", dict: "mapping", tuple: "list"}
BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
CONSTRUCTED = ("Call", "Family", "Head", "Restate")
"""The public classes that users call."""
PUBLIC_MEMBERS = {
    "Analysis": "requirements verdicts comparisons scalings generalisations tests table warnings "
    "to_frame to_latex to_markdown to_json",
    "Explanation": "sentences figure to_json read",
    "Head": "depth reads",
    "Task": "name tag laptop version generate draw solve is_right problem space pieces word_list "
    "interchangeable aux_heads labels steps step_pieces combination test_sets "
    "parts step_parts features mistake_kind subproblems",
    "load": "module predict tokens hidden_states attention_maps",
}
"""By public name, the members that users may rely on. For a function, those of what it returns."""


def prose(text: str | None) -> str:
    """A docstring as Markdown, with each paragraph on one line."""
    return "\n\n".join(" ".join(part.split()) for part in (text or "").split("\n\n")).replace("N*", r"N\*")


def table(header: Sequence[str], rows: Iterable[Sequence[str | None]]) -> str:
    def line(cells: Iterable[str | None]) -> str:
        return " | ".join(prose(cell).replace("\n\n", " ").replace("|", r"\|") for cell in cells)

    return "\n".join(f"| {line(row)} |" for row in (header, ["---"] * len(header), *rows))


def literal(value: Any) -> str:
    """A value as YAML or a command line spells it. Empty where there is none."""
    if value in (None, "", (), [], {}):
        return ""
    text = f"{value:g}" if isinstance(value, float) else json.dumps(value, default=str)
    return f"`{text}`".replace('"', "")


def type_name(annotation: Any, metadata: Sequence[Any] = ()) -> str:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        return type_name(arguments[0], [*arguments[1:], *metadata])
    if origin is Literal:
        return ", ".join(map(literal, arguments))
    if origin not in TYPE_NAMES and arguments:  # a union
        return " or ".join(type_name(each, metadata) for each in arguments if each is not type(None))
    limits = [limit for each in metadata for limit in getattr(each, "metadata", [each])]
    bounds = {key: getattr(each, key) for each in limits for key in BOUNDS if hasattr(each, key)}
    span = ", ".join(f"{BOUNDS[key]} {value:,}" for key, value in bounds.items())
    if bounds.keys() == {"ge", "le"}:
        span = f"{bounds['ge']:,} to {bounds['le']:,}"
    return f"{TYPE_NAMES.get(origin, 'mapping')} {span}".strip()


def nested_groups(annotation: Any, path: str) -> Iterator[tuple[str, type[BaseModel]]]:
    """The settings classes within a type, each with its path in an experiment file."""
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield path, annotation
    for inner in get_args(annotation):
        yield from nested_groups(inner, f"{path}.NAME" if get_origin(annotation) is dict else path)


def own_fields(group: type[BaseModel], path: str) -> dict[str, FieldInfo]:
    """A group's fields, without those that a task or an arm shares with the top level."""
    shared = Experiment.model_fields if path in ("tasks.NAME", "arms.NAME") else {}
    return {
        name: field
        for name, field in group.model_fields.items()
        if name not in shared and f"{path}.{name}" not in INTERNAL_KEYS
    }


def find_groups(group: type[BaseModel], path: str, found: dict[type[BaseModel], list[str]]) -> None:
    """Add `group` and all groups within it to `found`, with their paths."""
    if own := own_fields(group, path):
        found.setdefault(group, []).append(path)
    for name, field in own.items():
        inner = f"{path}.{name}".lstrip(".")
        for place, nested in nested_groups(MERGED_GROUPS.get(inner, field.annotation), inner):
            find_groups(nested, place, found)


def default_of(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    is_named = isinstance(field.default, dict)  # such as the arms, whose own defaults have their section
    return literal({name: {} for name in field.default} if is_named else field.default)


def settings_section(group: type[BaseModel], paths: list[str]) -> Iterator[str]:
    path, rows = paths[0], []
    by_scale = [merged_groups(scale, [], "")[path] for scale in SCALES] if path in GROUPS else []
    for name, field in sorted(own_fields(group, path).items(), key=lambda item: not item[1].is_required()):
        defaults = [literal(getattr(merged, name)) for merged in by_scale] or [default_of(field)]
        kind = type_name(field.annotation, field.metadata)
        rows.append([literal(field.alias or name), kind, *defaults, field.description])
    places = [literal(each) for each in paths if not each.endswith("NAME.NAME")]
    yield f"## {', '.join(places) or 'Top level'}"
    yield prose(group.__doc__)
    yield table(["Key", "Type", *(map(literal, SCALES) if by_scale else ["Default"]), "Meaning"], rows)
    if path == "model":
        yield "`preset` names a shape, which the other keys override."
        presets = [{"preset": name, "architecture": "llama"} | shape for name, shape in MODELS.items()]
        keys = ("preset", *SHAPE)
        yield table([*map(literal, keys)], ([literal(each.get(key)) for key in keys] for each in presets))


def shortlist_section() -> Iterator[str]:
    paths = dict.fromkeys(path for recipe in SHORTLIST for path in recipe)
    yield "## `tune: auto`"
    yield "The recipes that it tries. A blank keeps the run's own value."
    rows = ([literal(path), *(literal(recipe.get(path)) for recipe in SHORTLIST)] for path in paths)
    yield table(["Key", *(str(number + 1) for number in range(len(SHORTLIST)))], rows)


def sizes_section() -> Iterator[str]:
    tasks_by_row: dict[tuple[str | None, ...], list[str]] = {}
    for family in FAMILIES.values():
        for name, task in family.tasks.items():
            for size, field in task.model_fields.items():
                kind = "range" if fields.is_span(task, size) else type_name(field.annotation, field.metadata)
                defaults = [literal(getattr(sized(task, scale, {}), size)) for scale in SCALES]
                row = literal(size), kind, *defaults, field.description
                tasks_by_row.setdefault(row, []).append(literal(name))
    yield "## `sizes`"
    yield "The sizes of the built-in tasks. A range is `[low, high]`, both included, or one number."
    rows = ([", ".join(tasks), *row] for row, tasks in tasks_by_row.items())
    yield table(["Tasks", "Key", "Type", *map(literal, SCALES), "Meaning"], rows)


def settings_page() -> Iterator[str]:
    yield "# Settings"
    yield (
        "Every key of an experiment file. `--set KEY=VALUE` takes its dotted path, as in `train.steps=500`. "
        "An integer can be written as `100000`, `1e5`, `100k` or `100_000`."
    )
    groups: dict[type[BaseModel], list[str]] = {}
    find_groups(Experiment, "", groups)
    for group, paths in groups.items():
        yield from settings_section(group, paths)
    yield from shortlist_section()
    yield from sizes_section()


def flag_row(parameter: Any) -> list[str]:
    if not parameter.opts[0].startswith("-"):
        return [f"`{parameter.name.upper()}`", "required", parameter.help]
    usage, default = ", ".join(parameter.opts), ""
    if not parameter.is_flag:
        usage += f" {parameter.metavar or 'VALUE'}"
        default = "repeatable" if parameter.multiple else literal(parameter.default)
    return [f"`{usage}`", "required" if parameter.required else default, parameter.help]


def commands_page() -> Iterator[str]:
    root: Any = typer.main.get_command(app)
    yield "# Commands"
    yield "Data goes to stdout and progress to stderr. Bad input exits with 2, and failed runs with 1."
    summaries = (
        [f"[`complab {name}`](#complab-{name})", command.help.partition("\n\n")[0]]
        for name, command in root.commands.items()
    )
    flags = ([f"`complab {flag.opts[0]}`", flag.help] for flag in root.params)
    yield table(["Command", "Does"], [*summaries, *flags])
    for name, command in root.commands.items():
        yield f"## `complab {name}`"
        yield prose(command.help)
        yield table(["Argument or flag", "Default", "Meaning"], map(flag_row, command.params))


def signature(name: str, function: Any) -> str:
    """A function's call signature, without annotations and without `self`."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def attribute_docstrings(owner: Any) -> dict[str, str]:
    """The strings that follow the assignments of a class or a module, which Python itself discards."""
    tree: Any = ast.parse(textwrap.dedent(inspect.getsource(owner)))
    return {
        re.split("[ :]", ast.unparse(first))[0]: str(second.value.value)
        for first, second in pairwise(tree.body[0].body if inspect.isclass(owner) else tree.body)
        if isinstance(first, ast.Assign | ast.AnnAssign)
        and isinstance(second, ast.Expr)
        and isinstance(second.value, ast.Constant)
    }


def member_row(kind: type, name: str) -> list[str | None]:
    owner = next(base for base in kind.__mro__ if name in {*vars(base), *inspect.get_annotations(base)})
    member = getattr(owner, name, None)
    if inspect.isroutine(member):
        return [f"`{signature(name, member)}`", member.__doc__]
    text = member.__doc__ if isinstance(member, property) else attribute_docstrings(owner).get(name)
    return [f"`{name}`", text]


def python_page() -> Iterator[str]:
    yield "# Python"
    yield "The public names of `import complab`. All other modules and members are internal."
    for name in sorted(complab.__all__, key=lambda name: (name[0].isupper(), name)):
        value = kind = getattr(complab, name)
        yield f"## `complab.{name}`"
        if inspect.isfunction(value) or name in CONSTRUCTED:
            yield f"`{signature(name, value)}`"
        is_alias = get_origin(value) is not None
        yield prose(attribute_docstrings(fields)[name] if is_alias else value.__doc__)
        if name == "load":
            kind = get_type_hints(complab.load)["return"]
        if members := PUBLIC_MEMBERS.get(name, "").split():
            header = "Member of the result" if inspect.isfunction(value) else "Member"
            yield table([header, "Meaning"], (member_row(kind, member) for member in members))


def pages() -> dict[str, str]:
    """The text of each page, by file name."""
    parts = {"settings.md": settings_page(), "commands.md": commands_page(), "python.md": python_page()}
    return {name: "\n\n".join(filter(None, [NOTICE, *blocks])) + "\n" for name, blocks in parts.items()}


if __name__ == "__main__":
    for file_name, text in pages().items():
        Path(__file__).with_name(file_name).write_text(text, encoding="utf-8")
