import os
import sys
import threading
import time

import pytest

from complab.errors import InputError
from complab.llm.client import open_model
from complab.llm.endpoint import FAILURES_IN_A_ROW, RETRIES, Credentials
from complab.llm.replies import Message, Reply, Request
from tests.llm.chat.standin import completion, fault, serving

KEY = "sk-made-up-for-this-test"


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("COMPLAB_API_KEY", KEY)


@pytest.fixture
def waits(monkeypatch):
    """The pauses that the client asks for, without taking them."""
    asked = []
    monkeypatch.setattr(time, "sleep", asked.append)
    return asked


def requests(count):
    return [Request((Message("user", f"q{number}"),), max_tokens=50, seed=5) for number in range(count)]


def echo(body):
    return body["messages"][-1]["content"]


def ask(respond, count=1, **options):
    with serving(respond) as server:
        return open_model("m", server.url, **{"concurrency": 1, **options}).answer(requests(count)), server


def test_replies_keep_their_order_and_concurrency_is_reached_but_not_passed():
    together, running, peaks = threading.Barrier(3, timeout=30), set(), []

    def respond(body):
        running.add(echo(body))
        peaks.append(len(running))
        together.wait()
        running.remove(echo(body))
        return echo(body)

    replies, server = ask(respond, 9, concurrency=3)
    assert replies == [Reply("ok", f"q{number}", 7, 3) for number in range(9)]
    assert max(peaks) == 3
    assert set(server.keys) == {f"Bearer {KEY}"}


def test_ollama_gets_the_cap_under_the_name_that_it_reads():
    (reply,), _ = ask(lambda body: "x" * body.get("max_tokens", 1000))
    assert len(reply.text) == 50


def test_a_reasoning_model_gets_the_newer_cap_and_no_temperature():
    def respond(body):
        if "max_tokens" in body:
            text = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
            return fault(400, text, param="max_tokens")
        if body.get("temperature", 1) != 1:
            return fault(400, "Unsupported value: 'temperature' does not support 0.", param="temperature")
        return str((body["max_completion_tokens"], body["seed"]))

    replies, server = ask(respond, 3)
    assert {(reply.text, reply.dropped) for reply in replies} == {("(50, 5)", ("temperature",))}
    assert len(server.seen) == 3 + 2


def test_gemini_gets_no_seed():
    refusal = 400, [{"error": {"message": 'Invalid JSON payload received. Unknown name "seed"'}}], {}
    (reply,), _ = ask(lambda body: refusal if "seed" in body else str(body["temperature"]))
    assert (reply.text, reply.dropped) == ("0.0", ("seed",))


def test_a_rate_limit_is_waited_out_for_as_long_as_the_server_says(waits):
    script = iter([fault(429, "slow down", {"Retry-After": "17"}, code="rate_limit_exceeded"), "fine"])
    (reply,), _ = ask(lambda body: next(script))
    assert (reply.text, sum(waits)) == ("fine", pytest.approx(17, abs=0.5))


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (fault(429, "You exceeded your quota", code="insufficient_quota"), "quota is used up"),
        (fault(401, f"Incorrect key: {KEY[:12]}***"), "Set COMPLAB_API_KEY"),
        (fault(404, "no such model"), "no model 'm'"),
    ],
)
def test_a_hopeless_fault_stops_at_once_and_resuming_asks_only_for_the_rest(response, words, tmp_path):
    with serving(lambda body: response if echo(body) == "q2" else echo(body)) as server:
        with pytest.raises(InputError, match=words) as stopped:
            open_model("m", server.url, tmp_path / "r.jsonl", 1).answer(requests(5))
        server.respond = echo
        replies = open_model("m", server.url, tmp_path / "r.jsonl", 1).answer(requests(5))
    assert KEY[:12] not in str(stopped.value)
    assert [echo(body) for body in server.seen] == ["q0", "q1", "q2", "q2", "q3", "q4"]
    assert [reply.text for reply in replies] == ["q0", "q1", "q2", "q3", "q4"]


@pytest.mark.parametrize(
    ("response", "status", "tries"),
    [
        (completion(None, "length", 50), "truncated", 1),
        (completion("", "stop", 50), "truncated", 1),
        (completion("Answer: a", "length", 50), "truncated", 1),
        (completion("", "stop", 1), "ok", 1),
        (completion([{"type": "text", "text": "hi"}]), "ok", 1),
        *((completion("Answer: a", end), "ok", 1) for end in ("eos", "eos_token", "end_turn", "STOP")),
        *((completion("Answer: a", end), "truncated", 1) for end in ("model_length", "max_tokens")),
        *(
            (completion("Answer: a", end), "failed", 1)
            for end in ("content_filter", "insufficient_system_resource", "aborted", "unheard_of", None)
        ),
        (fault(400, "Not finished because max_tokens or model output limit was reached."), "truncated", 1),
        (fault(400, "Too much.", code="context_length_exceeded"), "too_long", 1),
        (fault(400, "'max_tokens' or 'max_completion_tokens' exceeds the context length"), "too_long", 1),
        (fault(400, "max_tokens is too large", param="max_tokens"), "failed", 1),
        ((200, b"<html>Sign in</html>", {}), "failed", 1),
        ((200, {"choices": []}, {}), "failed", 1),
        (fault(500, "broken"), "failed", 1 + RETRIES),
        (fault(429, "slow down"), "failed", 1 + RETRIES),
        (None, "failed", 1 + RETRIES),
    ],
)
def test_each_response_gets_its_status_with_one_layer_of_retries(response, status, tries, waits):
    (reply,), server = ask(lambda body: response)
    assert (reply.status, len(server.seen)) == (status, tries)
    assert bool(reply.reason) == (status in ("failed", "too_long"))


@pytest.mark.parametrize(
    "wording",
    [
        "The maximum context length is 40 tokens. That is {total} ({used} in the messages, {cap} more).",
        "'max_tokens' or 'max_completion_tokens' is too large: {cap}. The maximum context length is 40 "
        "tokens and your request has {used} input tokens.",
        "The maximum context length is 40 tokens, and your prompt contains at least 1 input tokens.",
        "max_tokens={cap} cannot be greater than max_model_len=max_total_tokens=40.",
    ],
)
def test_the_cap_shrinks_to_the_room_that_the_context_leaves(wording):
    def respond(body):
        used, cap = {"q0": 10, "q1": 39, "q2": 40}[echo(body)], body["max_tokens"]
        if used + cap > 40:
            return fault(400, wording.format(used=used, cap=cap, total=used + cap))
        return completion("x" * cap, "length", cap, used)

    replies, _ = ask(respond, 3)
    assert [(r.status, r.reply_tokens) for r in replies] == [
        ("truncated", 30),
        ("truncated", 1),
        ("too_long", None),
    ]


@pytest.mark.parametrize("cut_to", [2000, 1002])
def test_a_prompt_that_ollama_silently_cuts_gets_no_reply(cut_to):
    def respond(body):
        read = len(echo(body)) if len(echo(body)) <= 2000 else cut_to
        return completion("a", tokens=1, prompt_tokens=read, system_fingerprint="fp_ollama")

    asked = [Request((Message("user", "x" * length),), 9) for length in (400, 2500, 700, 1999, 9000)]
    with serving(respond) as server:
        replies = open_model("m", server.url, concurrency=1).answer(asked)
    assert [reply.status for reply in replies] == ["ok", "too_long", "ok", "ok", "too_long"]


def test_a_reply_past_the_cap_is_truncated_and_kept_whole_in_the_store(tmp_path):
    with serving(lambda body: completion("Answer: 7", tokens={"q0": 50, "q1": 51}[echo(body)])) as server:
        for _ in range(2):
            replies = open_model("m", server.url, tmp_path / "r.jsonl").answer(requests(2))
            assert [(reply.status, reply.text) for reply in replies] == [
                ("ok", "Answer: 7"),
                ("truncated", ""),
            ]
    assert (tmp_path / "r.jsonl").read_text().count("Answer: 7") == len(server.seen) == 2


@pytest.mark.parametrize(
    ("url", "is_openai"),
    [
        ("https://api.openai.com/v1", True),
        ("HTTPS://EU.api.OpenAI.com:443/v1/", True),
        ("https://api.openai.com.example/v1", False),
        ("https://api-openai.com/v1", False),
        ("https://notapi.openai.com/v1", False),
        ("https://host.example\\.api.openai.com/v1", False),
        ("https://host.example/api.openai.com/v1", False),
        ("https://api.openai.com:8443/v1", False),
    ],
)
def test_openais_key_is_chosen_only_for_its_own_host(url, is_openai, monkeypatch):
    """Nothing is sent: the client is only made."""
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("OPENAI_ORG_ID", "account")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1/elsewhere")
    with Credentials(url).client() as client:
        assert (client.api_key, client.organization) == (
            ("for-openai", "account") if is_openai else (KEY, None)
        )
        assert client.base_url.scheme == "https"


def test_openais_host_is_refused_without_https():
    with pytest.raises(InputError, match="Write https"):
        Credentials("http://api.openai.com/v1")


def test_another_server_gets_nothing_from_openais_variables(monkeypatch):
    monkeypatch.delenv("COMPLAB_API_KEY")
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer secret\nX-Team: secret")
    (reply,), server = ask(echo)
    assert (reply.text, server.keys, os.environ["OPENAI_API_KEY"]) == ("q0", ["Bearer none"], "secret")
    assert "secret" not in server.headers[0]


def test_a_key_does_not_follow_a_redirect_to_another_server():
    with serving(echo) as other:
        (reply,), first = ask(lambda body: (307, {}, {"Location": f"{other.url}/chat/completions"}))
    assert (reply.text, first.keys, other.keys) == ("q0", [f"Bearer {KEY}"], [None])


def test_a_dead_endpoint_is_given_up_and_failures_are_asked_again(tmp_path):
    with serving(lambda body: fault(400, f"bad header Bearer {KEY}")) as server:
        failed = open_model("m", server.url, tmp_path / "r.jsonl", 1).answer(requests(20))
        assert len(server.seen) == FAILURES_IN_A_ROW
        server.respond = echo
        mended = open_model("m", server.url, tmp_path / "r.jsonl").answer(requests(20))
    assert [{reply.status for reply in replies} for replies in (failed, mended)] == [{"failed"}, {"ok"}]
    assert "Bearer [key]" in failed[0].reason
    assert KEY not in (tmp_path / "r.jsonl").read_text()


@pytest.mark.parametrize(
    "url",
    [
        "http://me:secret@127.0.0.1/v1",
        "http://127.0.0.1/v1?key=secret",
        "secret",
        "http://127.0.0.1:secret",
        "",
    ],
)
def test_a_bad_address_is_refused_without_being_repeated(url):
    with pytest.raises(InputError, match="--base-url") as refused:
        open_model("m", url)
    assert "secret" not in str(refused.value)


def test_a_malformed_key_is_refused_without_being_repeated(monkeypatch):
    monkeypatch.setenv("COMPLAB_API_KEY", "secret\nmore")
    with pytest.raises(InputError, match="COMPLAB_API_KEY") as refused:
        ask(echo)
    assert "secret" not in str(refused.value)


@pytest.mark.parametrize(("library", "url"), [("openai", "http://127.0.0.1/v1"), ("transformers", None)])
def test_a_missing_extra_is_named(library, url, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=r"pip install '\.\[llm\]'"):
        open_model("m", url)
