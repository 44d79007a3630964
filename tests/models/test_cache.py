"""Which requests count as the same, and what a kept reply keeps."""

import hashlib
import json
import sqlite3
from dataclasses import replace
from pathlib import Path

import dspy
import pytest
from dspy import lm15
from dspy.lm15 import Config, Message, Request, Response, TextPart, TokenLogprob, TopLogprob, Usage

from demur.models.cache import ReplyCache, request_key
from demur.models.connect import connect, for_run

PLAIN = Request("m", (Message.user("What is this?"),), system="Be brief.", config=Config(temperature=0.0))


def saying(*messages):
    return replace(PLAIN, messages=(*PLAIN.messages, *messages))


def picture(last):
    return lm15.ImagePart(data="QUFB" * 500 + last + "QUFB" * 500)


def variants(n):
    word, image = f"word{n}", picture(f"QUF{n}")
    call = Message.assistant([lm15.ToolCallPart("1", "search", {"for": "x"})])
    return [
        saying(Message.user([TextPart("This:"), image])),
        saying(Message.user([TextPart(word), picture("QUFB")])),
        saying(Message.user([lm15.ImagePart(url=f"https://example.com/{word}.png")])),
        saying(Message.assistant([lm15.ToolCallPart("1", "search", {"for": word})])),
        saying(call, Message("tool", (lm15.ToolResultPart("1", (TextPart(word),)),))),
        saying(call, Message("tool", (lm15.ToolResultPart("1", (image,)),))),
        replace(PLAIN, system=(TextPart("Compare with:"), image)),
        replace(PLAIN, tools=(lm15.FunctionTool("search", word),)),
        replace(PLAIN, config=Config(response_format={"type": "json_schema", "schema": {"title": word}})),
    ]


@pytest.mark.parametrize("cache", [True, False])
def test_requests_that_differ_in_anything_but_text_are_each_sent_once(cache):
    class Counting:
        calls = 0

        def complete(self, request):
            Counting.calls += 1
            return Response(None, "m", Message.assistant(str(Counting.calls)), "stop", Usage())

    model = for_run(connect(dspy.LM("m", engine=Counting())), cache=cache)
    requests = [PLAIN, *variants(1), *variants(2)]
    assert [model(request).text for request in requests * 2] == [str(n + 1) for n in range(len(requests))] * 2


def test_a_file_counts_by_what_it_holds():
    request, keys = saying(Message.user([lm15.ImagePart(path=Path("scan.png"))])), []
    for content in (b"one", b"two", b"one"):
        Path("scan.png").write_bytes(content)
        keys.append(request_key(request, "weights", None))
    assert keys[0] == keys[2] != keys[1]


def test_text_keeps_its_released_key_and_old_entries_still_read():
    released = "('weights', None, [('temperature', 0.0)], 'Be brief.', [('user', 'What is this?')])"
    assert request_key(PLAIN, "weights", None) == hashlib.sha256(released.encode()).hexdigest()
    cache = ReplyCache(Path("old.sqlite"))
    with sqlite3.connect("old.sqlite") as old:
        entry = ["m", "B", "stop", 3, 1, [["B", -0.1, [["A", -2.0]]]]]
        old.execute("INSERT INTO replies VALUES ('key', ?)", (json.dumps(entry),))
    reply = cache.get("key")
    assert (reply.text, reply.logprobs) == ("B", (TokenLogprob("B", -0.1, top=(TopLogprob("A", -2.0),)),))


def test_a_kept_reply_has_its_thinking_tool_calls_and_bytes():
    signed = (lm15.ContinuationState("anthropic", "thinking_signature", {"signature": "abc"}),)
    parts = [lm15.ThinkingPart("Hm.", signed), TextPart("Looking."), lm15.ToolCallPart("1", "search", {"for": "é"})]
    tokens = (TokenLogprob("\\xc3", -0.1, (0xC3,), top=(TopLogprob("\\xc4", -2.0, (0xC4,)),)),)
    cache = ReplyCache()
    cache.put("key", Response(None, "m", Message.assistant(parts), "tool_call", Usage(3, 1), tokens))
    kept = cache.get("key")
    assert (kept.message, kept.logprobs, kept.finish_reason) == (Message.assistant(parts), tokens, "tool_call")
