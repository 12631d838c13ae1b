"""Finding and reading an experiment file, and changing it from the command line."""

import copy
import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from complab.config.experiment import spelled_out
from complab.config.presets import SHAPE
from complab.errors import InputError, suggest
from complab.inputs.text import read_text
from complab.inputs.yaml_text import parse_yaml, plain

MAX_MEGABYTES = 1


@dataclass(frozen=True)
class Document:
    """An experiment as plain values, not yet checked."""

    values: dict[str, Any]
    source: str
    """How messages name it."""
    name: str
    folder: Path
    """What its relative paths start from."""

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
        return Document(values, self.source, self.name, self.folder)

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
    """From a file, the name of a bundled experiment, or the values themselves."""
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
