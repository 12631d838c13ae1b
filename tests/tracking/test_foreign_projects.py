import pytest

import complab


def test_a_project_without_tasks_or_seeds_is_read_like_any_table(service):
    for number, model in enumerate(["gru", "gru", "lstm"]):
        service.add(f"run{number}", {"size": 100, "model": model}, {"acc": 50 + number})
    columns = {"budget": "size", "accuracy": "acc"}
    with pytest.raises(complab.InputError, match=r"(?s)wandb:team/theirs.*--percent.*--column arm=model"):
        complab.analyze("wandb:team/theirs", columns=columns)
    found = complab.analyze(
        "wandb:team/theirs", columns=columns | {"arm": "model"}, fill={"task": "sort"}, percent=True
    )
    assert [(part.task, part.arm, part.accuracies) for part in found.requirements] == [
        ("sort", "gru", (0.5, 0.51)),
        ("sort", "lstm", (0.52,)),
    ]
