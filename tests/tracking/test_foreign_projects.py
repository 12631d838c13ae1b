import pytest

import complab


def test_a_project_without_tasks_or_seeds_is_read_like_any_table(service):
    for number, model in enumerate(["gru", "gru", "lstm"]):
        service.add(f"run{number}", {"size": 100, "model": model}, {"acc": 50 + 10 * number**2})
    columns = {"budget": "size", "accuracy": "acc"}
    with pytest.raises(complab.InputError, match=r"wandb:team/theirs.*--percent"):
        complab.analyze("wandb:team/theirs", columns=columns)
    found = complab.analyze(
        "wandb:team/theirs", columns=columns | {"arm": "model"}, fill={"task": "sort"}, percent=True
    )
    assert [(part.task, part.arm, part.accuracies) for part in found.requirements] == [
        ("sort", "gru", (0.5, 0.6)),
        ("sort", "lstm", (0.9,)),
    ]


def test_a_list_in_the_config_can_be_a_condition(service):
    for number, widths in enumerate([[8], [8], [8, 8], [8, 8]]):
        service.add(f"run{number}", {"budget": 100, "widths": widths}, {"accuracy": 0.4 * len(widths)})
    with pytest.raises(complab.InputError, match="column 'widths' splits"):
        complab.analyze("wandb:team/theirs")
