import codecs

import pytest

from complab.config.document import bundled, load_document, parse_setting
from complab.config.study import expand
from complab.errors import InputError
from complab.inputs.fields import parse_count
from complab.sweep.executors.resources import Resources
from complab.sweep.plan import Planner, make_plan
from tests.specs import OLD_RECIPE, TINY, spec_of, study_of


def from_text(tmp_path, text):
    path = tmp_path / "study.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return make_plan(load_document(path), Resources(device="cpu")).study


def run_ids(study):
    return sorted(cell.spec.id for cell in Planner(study).advance({}))


def curves(study):
    return [(curve.task, curve.arm) for curve in study.curves]


@pytest.mark.parametrize("text", ["100000", "1e5", "100k", "100K", "100_000", "0.1m", "1.0e+5", "100000.0"])
def test_spellings_of_a_budget_are_one_budget(tmp_path, text):
    study = from_text(tmp_path, f"family: pen\nbudgets: [{text}]")
    assert study.curves[-1].budgets == (100_000,)


@pytest.mark.parametrize("value", [1.5, "1.2345k", True, "20,000", "1e999", None, "nan", "٣"])
def test_what_is_no_whole_number_is_refused(value):
    with pytest.raises(ValueError, match="not a whole number"):
        parse_count(value)


def test_a_run_id_follows_what_affects_the_result_and_nothing_else(tmp_path):
    base = "family: hss\nbudgets: [100]\ntrain: {learning_rate: 1e-4}\n"
    ids = run_ids(from_text(tmp_path, base))
    for same in ("name: other", "constant: 5", "model: {context: 99}", "sizes: {digits: 4-5}", "model: 130k"):
        assert run_ids(from_text(tmp_path, base + same)) == ids
    assert run_ids(from_text(tmp_path, base.replace("1e-4", "0.0001"))) == ids
    for other in ("sizes: {digits: 5}", "model: 50k", "data: {split: iid}", "seeds: [7]", "target: 0.9"):
        assert not set(run_ids(from_text(tmp_path, base + other))) & set(ids)
    # The target ends a run only if the run chooses its own length.
    fixed = base.replace("1e-4", "1e-4, steps: 300")
    assert run_ids(from_text(tmp_path, fixed + "target: 0.9")) == run_ids(from_text(tmp_path, fixed))


def test_run_ids_never_change():
    """Users' finished runs are found by these. A new setting at its default must leave them alone."""
    arms = [
        {},
        {"subtasks": 8, "order": "subtasks-first"},
        {"model": {"aux_heads": True}},
        {"learner": "climber"},
    ]
    ids = [spec_of(OLD_RECIPE, arms={"a": arm}).id for arm in arms]
    paper = {"family": "pen", "scale": "paper", "budgets": 9, "train": {"steps": 100_000}}
    ids.append(expand(load_document(paper)).curves[-1].spec(9, 0, 0, {}).id)
    assert ids == [
        "c3e9220d42c857b0",
        "2c2800eda6511aa9",
        "cf89daf8119234b8",
        "ba065302138f9a1d",
        "460091f1bc5cfa9c",
    ]


@pytest.mark.parametrize("encode", [lambda t: codecs.BOM_UTF8 + t.encode(), lambda t: t.encode("utf-16")])
def test_files_saved_on_windows_read_like_clean_ones(tmp_path, encode):
    text = "family: hss\n\nbudgets:\n  - 100\narms:\n  alone:\n"
    assert run_ids(from_text(tmp_path, encode(text.replace("\n", "\r\n")))) == run_ids(
        from_text(tmp_path, text)
    )


BAD = {
    "budget: [5]": "budget: unknown key. Did you mean 'budgets'",
    "steps: 5": "Did you mean 'train.steps'",
    "train: {step: 5}": "train.step: unknown key. Did you mean 'steps'",
    "arms: {a: {model: {widht: 8}}}": "arms.a.model.widht: unknown key. Did you mean 'width'",
    "arms: {a: {subtask: 8}}": "arms.a.subtask: unknown key. Did you mean 'subtasks'",
    "arms: {a: {subtasks: {ssee: 8}}}": "arms.a.subtasks: family hss has no sub-task 'ssee'",
    "arms: {a: {mixing: samples}}": "arms.a.mixing: it needs `subtasks`",
    "arms: {a: {learner: climber, model: 50k}}": "arms.a.model: the climber has no use",
    "arms: {a: {learner: climber, data: {relabel: true}}}": "arms.a.data.relabel: the climber has no use",
    "arms: {Alone: {}}": "'Alone' is nearly the same as 'alone'",
    "arms: {}": "there are none",
    "tasks: {sse: {sizes: {hops: 2}}}": "tasks.sse.sizes.hops: unknown key",
    "train: {steps: many}": "train.steps: 'many' is not a whole number",
    "train: {learning_rate: .nan}": "train.learning_rate: give a number above 0, or `auto`, not nan",
    "train: {stop_at: 0.9}": "train.stop_at: runs would stop at 0.9",
    "train: 5": "train: expected `key: value` settings",
    "model: {qk_norm: no}": "model.qk_norm: must be a valid boolean, not 'no'",
    "model: some/model": "write `{pretrained: NAME}`",
    "model: 28b": "unknown preset '28b'. Choose from: 50k, 130k, 800k, 5m, 28m, 150m",
    "model: {width: 50}": "width 50 does not divide into 2 heads",
    "model: {context: 10}": r"task sse.*model.context: samples reach \d+ tokens",
    "model: {width: 65536, layers: 200}": "GB of memory",
    "model: {aux_heads: [bets]}": "unknown head. Did you mean 'best'",
    "sizes: {digits: 2}": "only about .* distinct problems",
    "seeds: 0": "seeds: give a number of seeds from 1",
    "seeds: [1, 1]": "1 is listed twice",
    "target: 95": "target: is a share of test problems, not a percentage. Write 0.95",
    "search: {low: 1, high: 9}": "`budgets` and `search` are both set",
    "format_version: 2": "Upgrade complab",
    "family: pen": 'line 3: found duplicate key "family"',
    "seeds: [1": "not valid YAML",
    "axes: {model.width: [32, 32]}": "must list different values",
    "axes: {model.widht: [32, 64]}": "Did you mean 'width'",
    "axes: {model.width: [32, 64]}\narms: {a: {model: 50k}}": "arms.a.model overrides it",
    "axes: {tasks.hss.train.steps: [1, 2]}\ntasks: {hss: }\narms: {a: {train: {steps: 9}}}": "overrides",
    "axes: {model.width: [32, 64], model: [50k, 130k]}": "axes.model overrides it",
    "axes: {train: [{steps: 1}, {steps: 2}]}": "an axis holds single values",
    "arms: {a: {start_from: {task: hss, budget: 9}}}": "would leave out these samples",
    "arms: {a: {format: scratchpad, model: {context: 28}}}": "samples reach 29 tokens",
    "axes: {seeds: [1, 2]}": "cannot be an axis",
    "name: !!python/object/apply:os.getcwd []": "not valid YAML",
}


@pytest.mark.parametrize("line", BAD)
def test_a_mistake_gets_one_message_that_names_the_file(tmp_path, line):
    with pytest.raises(InputError, match=BAD[line]) as caught:
        from_text(tmp_path, f"family: hss\nbudgets: [100]\n{line}\n")
    assert "study.yaml" in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected `key: value` lines"),
        ("family: hs\nbudgets: 5", "Did you mean 'hss'"),
        ("family: hss", "budgets: task hss in arm alone has none"),
        ("family: hss\nbudgets: [1,000, 2,000]", "Write 1000 for one number"),
        ("family: sat\nbudgets: 5\narms: {m: {subtasks: 5}}", "has no sub-tasks"),
        ("family: hss\nbudgets: [1k, 1000]", "listed twice"),
        ("family: hss\nbudgets: [1m]", "only about 88,000 distinct problems"),
        ("family: pen\nbudgets: 5\nsizes: {hops: 9}", "9 hops need at least 20 pairs"),
        (
            "a: &a [1,1,1,1,1,1,1,1]\n"
            + "".join(f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)),
            "limit",
        ),
        ("#" * 2**21, "limit of 1 MB"),
    ],
    ids=range(10),
)
def test_unusable_files_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_text(tmp_path, text)


def test_set_changes_nested_keys_and_swaps_budgets_for_search():
    settings = dict(map(parse_setting, ["model.layers=1", "search={low: 5, high: 1k}", "arms.m.subtasks=2k"]))
    curve = expand(load_document({**TINY, "model": "50k"}).with_settings(settings)).curves[-1]
    assert (curve.template.model.width, curve.template.model.layers) == (48, 1)
    assert (curve.search.high, curve.budgets, curve.template.sources[1].budget) == (1000, (), 2000)


def test_set_reaches_into_a_group_that_is_written_as_one_value():
    arms = {"a": {"curriculum": "depth"}, "b": {"self_training": "2k"}}
    settings = {"arms.a.curriculum.steps": 5, "arms.b.self_training.tries": 7}
    assert load_document({**TINY, "arms": arms}).with_settings(settings).values["arms"] == {
        "a": {"curriculum": {"size": "depth", "steps": 5}},
        "b": {"self_training": {"problems": "2k", "tries": 7}},
    }


def test_a_preset_as_an_axis_sets_the_shape_and_keeps_the_options():
    study = study_of({"model.qk_norm": False}, axes={"model": ["50k", "800k"]}, measure_subtasks=False)
    assert [(c.template.model.width, c.template.model.qk_norm) for c in study.curves] == [
        (48, False),
        (128, False),
    ]


def test_an_arm_gets_its_own_subtask_runs_only_if_they_would_differ():
    arms = {
        "mixed": {"subtasks": 8},
        "heads": {"model": {"aux_heads": True}},
        "climber": {"learner": "climber"},
        "wide": {"model": {"width": 32}},
        "long": {"train": {"steps": 9}, "baseline": "alone"},
    }
    study = study_of(arms=arms)
    assert [arm for task, arm in curves(study) if task == "sse"] == ["alone", "wide"]
    assert study.curves[1].template.model.width == 32


def test_mixing_takes_budgets_weights_and_leaves_out():
    arms = {"m": {"subtasks": {"pe": 10, "pev": {"budget": 30, "weight": 2}}, "mixing": "samples"}}
    assert spec_of(family="pen", arms=arms).weights == [64, 10, 60]
    study = study_of(family="mul", arms={"m": {"subtasks": 10, "leave_out": "each"}})
    assert [(c.arm, [s.task for s in c.template.sources]) for c in study.curves[2:]] == [
        ("m without dmul", ["mul", "add"]),
        ("m without add", ["mul", "dmul"]),
    ]


def test_an_axis_repeats_only_the_curves_that_it_changes():
    study = study_of(family="pen", axes={"sizes.hops": [1, 2]})
    axes = {
        task: [curve.axes for curve in study.curves if curve.task == task] for task in ("cpy", "pe", "pen")
    }
    assert axes["cpy"] == [{}]
    assert axes["pe"] == axes["pen"] == [{"sizes.hops": 1}, {"sizes.hops": 2}]
    assert [curve.template.tasks()[0].hops for curve in study.curves if curve.task == "pen"] == [
        (1, 1),
        (2, 2),
    ]


@pytest.mark.parametrize("name", bundled())
def test_bundled_experiments_pass_every_check(name, tmp_path):
    document = load_document(name)
    if "pretrained" in document.to_yaml():  # the tests download nothing
        from tests.llm.chat.tiny import save_model

        save_model(tmp_path, context=2048)
        document = document.with_settings({"model.pretrained": str(tmp_path)})
    plan = make_plan(document, Resources(device="cpu", workers=1))
    assert run_ids(plan.study)


def test_the_paper_scale_is_plain_llama_and_the_laptop_scale_is_not():
    paper, laptop = (
        expand(load_document(f"{scale}/pen")).curves[0].template for scale in ("paper", "laptop")
    )
    assert (paper.model.qk_norm, paper.model.convolution, paper.train.optimizer) == (False, False, "adamw")
    assert (laptop.model.qk_norm, laptop.model.convolution, laptop.train.optimizer) == (True, True, "muon")
