"""`train.callbacks` and `train.loggers`: how they are written, and what enters a run's id."""

import pytest

from complab.config.objects import with_references
from complab.config.own_class import load_class, same_code
from complab.config.run import RunSpec
from complab.errors import InputError
from tests.specs import spec_of, study_of

SOURCE = "class Norms:\n    def __init__(self, every=1):\n        self.every = every\n"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    return tmp_path / "mine.py"


@pytest.mark.parametrize("key", ["callbacks", "loggers"])
def test_a_worker_builds_the_class_from_the_stored_config(file, key):
    spec = spec_of({f"train.{key}": [{"class": f"{file}:Norms", "args": {"every": 5}}, f"{file}:Norms"]})
    stored = RunSpec.model_validate_json(spec.model_dump_json())
    assert [load_class(each.class_)(**each.args).every for each in getattr(stored.train, key)] == [5, 1]
    assert len(stored.own_classes) == 2
    assert stored.id == spec.id
    assert stored.ensemble_key is None
    assert spec_of({f"train.{key}": []}).id == spec_of({f"train.{key}": None}).id == spec_of().id


def test_a_callback_enters_the_id_by_its_code_and_args(file, tmp_path):
    def id_with(path, **args):
        return spec_of({"train.callbacks": [{"class": f"{path}:Norms", "args": args}]}).id

    first, moved = id_with(file), tmp_path / "moved.py"
    moved.write_text(f"# a comment\n{SOURCE}")
    assert id_with(moved) == first
    file.write_text(SOURCE.replace("every=1", "every=2"))
    assert len({spec_of().id, first, id_with(moved, every=3), id_with(file)}) == 4


def test_a_logger_can_be_added_or_edited_without_retraining(file):
    before = spec_of({"train.loggers": f"{file}:Norms"})
    file.write_text(SOURCE.replace("every=1", "every=2"))
    after = spec_of({"train.loggers": f"{file}:Norms"})
    assert before.id == after.id == spec_of().id
    assert same_code(*before.own_classes, *after.own_classes)
    assert load_class(*before.own_classes)().every == 2


def test_a_class_without_a_file_is_written_to_one(tmp_path):
    class Norms:
        def __init__(self, every=7):
            self.every = every

    settings = {"train.callbacks": [Norms, {"class": Norms, "args": {"every": 2}}], "train.loggers": Norms}
    train = spec_of(with_references(settings, tmp_path)).train
    built = [load_class(each.class_)(**each.args) for each in (*train.callbacks, *train.loggers)]
    assert [each.every for each in built] == [7, 2, 7]
    with pytest.raises(InputError, match=r'give the class .* `\[\{"class": Norms, "args"'):
        with_references({"train": {"callbacks": [Norms()]}}, tmp_path)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("Norms", r"train.callbacks.class: 'Norms' names no class"),
        ({"clas": "a.py:B"}, r"train.callbacks.0.clas: unknown key. Did you mean 'class'"),
        (3, r"train.callbacks.0: expected `key: value`"),
    ],
)
def test_a_wrong_entry_is_named(entry, message):
    with pytest.raises(InputError, match=message):
        spec_of({"train.callbacks": [entry]})


def test_callbacks_can_be_an_axis_but_loggers_cannot(file):
    values = [[], [f"{file}:Norms"]]
    curves = study_of(axes={"train.callbacks": values}, measure_subtasks=False).curves
    assert [curve.axes["train.callbacks"] for curve in curves] == ["none", f"{file}:Norms"]
    assert curves[0].template.id != curves[1].template.id
    with pytest.raises(InputError, match=r"axes.train.loggers: cannot be an axis"):
        study_of(axes={"train.loggers": values})
