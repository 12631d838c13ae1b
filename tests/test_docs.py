"""The docs against the code that they describe."""

import re
import runpy
from pathlib import Path

import pytest
import typer

import complab
from complab.cli import app
from complab.config import experiment, settings
from complab.config.document import bundled, parse_setting
from complab.config.layers import merged_groups
from complab.config.model import AuxHead
from complab.config.settings import ClimberSettings
from complab.inputs.fields import keys_of
from complab.tasks.family_files import FamilyFiles

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
TEXT = "\n".join(PAGES.values())
CODE = " ".join(re.findall(r"```.*?```|`[^`]+`", TEXT, re.DOTALL))


def undocumented(names):
    return [name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", CODE)]


def test_every_key_public_name_and_bundled_experiment_is_documented():
    models = [experiment.Experiment, experiment.Arm, experiment.Search, experiment.Stage, experiment.SubtaskMix]
    models += [experiment.Test, experiment.Curriculum, settings.SelfTrainingSettings]
    models += [*settings.GROUPS.values(), settings.ClassSpec, AuxHead, ClimberSettings, FamilyFiles]
    assert undocumented([key for model in models for key in keys_of(model)]) == []
    assert undocumented([*complab.__all__, *bundled()]) == []
    assert all(getattr(complab, name) for name in complab.__all__)


def test_every_command_and_flag_is_documented():
    commands = typer.main.get_command(app).commands
    flags = {
        min(p.opts, key=len) for command in commands.values() for p in command.params if p.opts[0][0] == "-"
    }
    assert undocumented([*(f"complab {name}" for name in commands), *sorted(flags)]) == []


def test_the_documented_defaults_are_the_real_ones():
    rows = re.findall(
        r"^\| `(\w+)` \| `?([\w.-]+)`? \| `?([\w.-]+)`? \| [A-Z`]", PAGES[ROOT / "docs/training.md"], re.M
    )
    assert len(rows) > 15
    for column, scale in enumerate(("laptop", "paper"), 1):
        real = {key: value for group in merged_groups(scale, [], "").values() for key, value in group}
        for row in rows:
            if row[0] in real:
                assert parse_setting(f"key={row[column]}")[1] == (real[row[0]] or False), (scale, row)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", PAGES[page])
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_published_tables_and_numbers_are_those_of_the_committed_runs():
    filled = runpy.run_path(str(ROOT / "analysis" / "publish.py"))["filled"]
    emptied = re.sub(r"(<!-- \w+: .+? -->).*?(<!-- end -->)", r"\1\2", TEXT, flags=re.DOTALL)
    assert emptied != TEXT
    assert filled(emptied) == TEXT


def test_no_line_of_prose_opens_with_a_comment():
    # Markdown would show the rest of its paragraph unformatted.
    assert re.findall(r"^(?: *|- )<!--.*?-->.+", TEXT, re.MULTILINE) == []
