import numpy as np
import pytest

from complab.data.batches import collate
from complab.data.corpus import NO_LABEL, Labeller, tokenize
from complab.data.run_data import build_data
from complab.data.tokenizer import Tokenizer
from complab.tasks.registry import TASKS
from tests.specs import spec_of


def labelled(family, kind, head, sample=0):
    """One training sample's text, and each label with the text that had been read when it was due."""
    spec = spec_of({"data.tokenizer": kind, "model.aux_heads": True}, family=family)
    task = spec.tasks()[0]
    tokenizer = Tokenizer.for_tasks(kind, [task])
    labeller = Labeller(tokenizer, task, [head])
    bodies, answers = task.draw(np.random.default_rng(1), 20)
    corpus = tokenize(tokenizer, [(task, "direct", (bodies, answers))], labeller)
    batch, names = collate(corpus, np.arange(20), True, 0), list(labeller.classes[head])
    start = int(np.flatnonzero(batch.positions == 0)[sample])
    body = bodies[batch.owners[batch.scored > start][0]]
    return body, [
        ("".join(tokenizer.pieces[token] for token in batch.tokens[start : place + 1]), names[label])
        for place, label in zip(*batch.labels[head], strict=True)
        if place - batch.positions[place] == start
    ]


def written(read):
    return read.partition(" answer: ")[2]


@pytest.mark.parametrize("kind", ["char", "key"])
@pytest.mark.parametrize("sample", [0, 7, 19])
class TestAuxiliaryTargetsAreAligned:
    def test_pen(self, kind, sample):
        for head, solver in (("word", "pen"), ("left", "pe")):
            body, labels = labelled("pen", kind, head, sample)
            answer = TASKS[solver].solve(body)
            assert "".join(label for _, label in labels) == (
                answer if kind == "char" else answer.replace(" ", "")
            )
            # Each is due while exactly as much has been written as precedes it.
            assert [len(written(read)) for read, _ in labels] == [
                0,
                *np.cumsum([len(x) for _, x in labels])[:-1],
            ]

    def test_hss(self, kind, sample):
        body, labels = labelled("hss", kind, "best", sample)
        assert len(labels) == len(body.split())
        for read, label in labels:
            assert read[-1].isdigit()
            assert label == TASKS["hss"].solve(" ".join(filter(str.isdigit, read)))

    def test_perm(self, kind, sample):
        (body, hops), (_, backward) = (labelled("perm", kind, head, sample) for head in ("hops", "backward"))
        counts = [int(word[5:]) for word in TASKS["perm"].solve(body).split()]
        assert [int(a) * int(b) for (_, a), (_, b) in zip(hops, backward, strict=True)] == counts
        assert all(read.endswith(".") for read, _ in hops)

    def test_mul(self, kind, sample):
        (body, columns), (_, carries) = (labelled("mul", kind, head, sample) for head in ("column", "carry"))
        answer = TASKS["mul"].solve(body)
        assert [written(read) for read, _ in columns] == [answer[:n] for n in range(len(answer))]
        assert (
            "".join(str((int(a) + int(b)) % 10) for (_, a), (_, b) in zip(columns, carries, strict=True))
            == answer
        )


def test_auxiliary_targets_leave_the_input_as_it_was():
    arms = {"mixed": {"subtasks": 10}}
    plain, labelled = (
        build_data(spec_of({"model.aux_heads": on}, family="pen", arms=arms)) for on in (False, True)
    )
    assert plain.tokenizer.pieces == labelled.tokenizer.pieces
    assert np.array_equal(plain.train.tokens, labelled.train.tokens)
    assert not labelled.test[0].corpus.labels
    of_subtasks = labelled.train.labels["left"][labelled.train.starts[64] :]
    assert len(of_subtasks) and (of_subtasks == NO_LABEL).all()
