import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from complab.errors import InputError
from complab.llm.client import ChatModel, open_model
from complab.llm.replies import Message, Reply, Request, Store
from tests.llm.chat.standin import serving

REPLIES = [Reply("ok", "one\n\u2028\ud83d", 1, 2, dropped=("seed",)), Reply("truncated", "two")]


def test_a_file_cut_at_any_byte_keeps_its_whole_records_and_takes_more(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    path = tmp_path / "r.jsonl"
    for number, reply in enumerate(REPLIES):
        Store(path, Reply).put({"n": number}, reply)
    whole = path.read_bytes()
    for length in range(whole.index(b"\n"), len(whole)):
        path.write_bytes(whole[:length])
        Store(path, Reply).put({"n": 2}, Reply("ok", "new"))
        found = list(map(Store(path, Reply).get, [{"n": 0}, {"n": 1}, {"n": 2}]))
        assert found == [REPLIES[0], REPLIES[1] if length == len(whole) - 1 else None, Reply("ok", "new")]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("my notes", "line 1: not a record"),
        ('{"format_version": 1, "key": "k", "result": {"status": "fine"}}', "line 1: not a record"),
        ('{"format_version": 2}', "newer complab"),
    ],
)
def test_a_foreign_file_is_refused(line, words, tmp_path):
    (tmp_path / "r.jsonl").write_text(line)
    with pytest.raises(InputError, match=words):
        Store(tmp_path / "r.jsonl", Reply)


def test_a_reply_is_reused_only_where_all_that_affects_it_is_equal(tmp_path):
    path, request = tmp_path / "r.jsonl", Request((Message("user", "q"),), 9)
    changes = [{"max_tokens": 8}, {"temperature": 1}, {"seed": 1}, {"messages": (Message("system", "q"),)}]
    others = [replace(request, **change) for change in changes]
    with serving(lambda body: "a") as server:
        assert len(open_model("m", server.url, path).answer([request, request])) == 2
    assert len(server.seen) == 1
    again = open_model("m", server.url + "/", path)
    assert again.missing([replace(request, temperature=0), *others]) == others
    assert open_model("other", server.url, path).missing([request]) == [request]
    assert open_model("m", server.url + "2", path).missing([request]) == [request]


def test_where_replies_name_their_weights_only_that_name_is_checked(tmp_path):
    """A stand-in for the back end, since only OpenAI's own host is trusted so."""

    def model(reply):
        def run(requests, deliver):
            deliver(requests[0], reply)

        backend = SimpleNamespace(identity={"name": "m", "base_url": "u"}, names_its_weights=True, run=run)
        return ChatModel(backend, Store(tmp_path / "r.jsonl", Reply))

    model(Reply("ok", "a", served_by="m-may")).answer([Request((Message("user", "q"),), 9)])
    model(Reply("ok", "other words", served_by="m-may")).check_weights()
    with pytest.raises(InputError, match="1 of 1 stored replies"):
        model(Reply("ok", "a", served_by="m-june")).check_weights()


def test_a_reply_that_a_release_stored_is_found_under_its_key(tmp_path):
    key = "66361b03c203a534919fb8eb8f3935aabfa946e0871169fc40097d57eec8c284"
    record = {"format_version": 1, "key": key, "result": {"status": "ok", "text": "paid for"}}
    (tmp_path / "r.jsonl").write_text(json.dumps(record))
    with serving(lambda body: "a") as server:
        identity = {"name": "m", "base_url": "http://localhost:8000/v1"}
        assert open_model("m", server.url).identity == identity | {"base_url": server.url}
    model = ChatModel(SimpleNamespace(identity=identity), Store(tmp_path / "r.jsonl", Reply))
    assert model.answer([Request((Message("user", "q"),), 9)]) == [Reply("ok", "paid for")]
