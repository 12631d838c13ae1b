"""The generated reference: every key and flag is described, and the pages are current."""

import re
import runpy
from pathlib import Path

import pytest
import typer

import complab
from complab.cli import app
from complab.config import experiment, settings
from complab.inputs.fields import Settings, keys_of

FOLDER = Path(__file__).parents[1] / "docs" / "reference"


@pytest.fixture(scope="module")
def pages():
    return runpy.run_path(str(FOLDER / "generate.py"))["pages"]()


def described(page):
    """The names in the first column of each table row that has a meaning in its last."""
    rows = [line.strip("|").split(" | ") for line in page.splitlines() if line.startswith("| ")]
    return [set(re.findall(r"[\w-]+", row[0])) for row in rows if row[-1].strip()]


def test_every_key_has_a_description(pages):
    groups = [
        value
        for module in (experiment, settings)
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Settings)
    ]
    assert len(groups) > 10
    fields = [(group, name, field) for group in groups for name, field in group.model_fields.items()]
    assert [f"{group.__name__}.{name}" for group, name, field in fields if not field.description] == []
    listed = described(pages["settings.md"])
    assert [key for group in groups for key in keys_of(group) if {key} not in listed] == []
    assert re.findall(r"(?m)^.* \|  \|$", pages["settings.md"].partition("## `sizes`")[2]) == []


def test_every_command_and_flag_has_a_description(pages):
    for name, command in typer.main.get_command(app).commands.items():
        assert command.help, name
        listed = set().union(
            *described(pages["commands.md"].split(f"## `complab {name}`")[1].split("## ")[0])
        )
        spellings = [opt if opt[0] == "-" else opt.upper() for each in command.params for opt in each.opts]
        assert [spelling for spelling in spellings if spelling not in listed] == [], name


def test_every_public_name_has_a_description(pages):
    for name in complab.__all__:
        section = pages["python.md"].split(f"## `complab.{name}`\n")[1].split("## ")[0]
        assert re.search(r"(?m)^[A-Z].*\.$", section), name


def test_the_defaults_are_those_of_each_scale(pages):
    assert re.search(r"\| `batch_size` \| integer 1 to [\d,]+ \| `32` \| `384` \|", pages["settings.md"])


@pytest.mark.parametrize("name", ["settings.md", "commands.md", "python.md"])
def test_the_page_is_current(pages, name):
    assert (FOLDER / name).read_text(encoding="utf-8") == pages[name], "Run `make reference`."
