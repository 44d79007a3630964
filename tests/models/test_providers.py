"""Today's providers, as loopback stand-ins that answer in their words."""

import json
import pickle
import sys
import threading
from pathlib import Path

import dspy
import pytest
from dspy.lm15 import Config, Message, Request

import demur
from demur import InputError, Risk
from demur.errors import OutOfCalls, SetupError
from demur.eval.scoring.runner import Runner
from demur.models import estimate
from demur.models import model as model_module
from demur.models.connect import connect, for_run, no_model, reconnect
from demur.models.embedded import LlamaEngine
from demur.models.estimate import spending
from demur.models.meter import Purse
from demur.optimize.search.probe import gives_logprobs
from demur.programs.baselines import hand_written
from demur.programs.chain import Chain
from demur.programs.signals.token_probability import TokenProbability
from demur.programs.skills.answer import Answer
from demur.programs.skills.expected_value import ExactExpectedValue
from demur.question import Task

from endpoint import Raw, error
from scripted import Reply, Student, item, items, scripted

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not take|lists at most)")

KEY = "dummy-0123456789abcdef"
RISK = Risk(1, -8)
NO_TEMPERATURE = error(400, "`temperature` is deprecated for this model.")
FIVE_AT_MOST = error(400, "Invalid value for 'top_logprobs': must be less than or equal to 5.")


@pytest.fixture
def provider(serve, monkeypatch):
    """Send a provider's calls to a stand-in, which demur takes for the provider's own address."""

    def start(name, script=None, variable=None):
        endpoint, prefix = serve(script), name.partition("/")[0].upper()
        monkeypatch.setenv(f"{prefix}_API_BASE", endpoint.url)
        monkeypatch.setenv(variable or f"{prefix}_API_KEY", KEY)
        monkeypatch.setattr(model_module, "address_in_environment", lambda name: None)
        return endpoint

    return start


def sent(endpoint, setting):
    return [json.loads(request).get(setting) for request in endpoint.requests]


def by_token_probability():
    return Chain(Answer(logprobs=True), TokenProbability(), ExactExpectedValue(), risk=RISK)


def decide(model, n=1, method=None):
    return Runner(model).decide(method or hand_written("no-risk"), item(n), RISK)


def claude(text="ANSWER: B", stop="end_turn"):
    content = [{"type": "text", "text": text}]
    return Raw(200, {"type": "message", "role": "assistant", "content": content, "stop_reason": stop, "usage": {}})


@pytest.mark.parametrize(
    ("name", "temperature", "tokens"),
    [
        ("anthropic/claude-sonnet-5", None, 25_000),
        ("anthropic/claude-opus-4-7", None, 4096),
        ("anthropic/claude-haiku-4-5", 0, 4096),
        ("openai/gpt-6-sol", 1, 25_000),
        ("gemini/gemini-2.5-flash", 0, 25_000),
        ("gemini/gemini-2.5-flash-lite", 0, 4096),
    ],
)
def test_a_listed_model_is_set_up_and_priced_as_it_runs(provider, name, temperature, tokens):
    provider(name)
    card = connect(name).card
    assert (card.temperature, card.max_tokens) == (temperature, tokens)
    assert (estimate.estimate(card, 1, items(1), Task())["tokens"] > 2000) == (tokens > 4096)


def test_a_model_that_takes_no_temperature_is_sent_none_even_for_samples(provider):
    endpoint = provider("anthropic/", lambda call: claude())
    model = connect("anthropic/claude-sonnet-5")
    for one in (model, model.copy(temperature=1.0, rollout_id=1), reconnect(model.card)):
        assert one("Hello") == ["ANSWER: B"]
    assert sent(endpoint, "temperature") == [None] * 3


def test_replies_kept_under_the_earlier_defaults_still_hit(provider):
    endpoint = provider("deepseek/")
    for settings in ({"temperature": 0, "max_tokens": 4096}, {}):
        assert decide(model := connect("deepseek/deepseek-v4-pro", **settings)).outcome == "correct"
    assert (model.card.max_tokens, len(endpoint.requests)) == (25_000, 1)


def test_a_rejected_setting_is_dropped_once_for_all_threads_and_copies(serve):
    endpoint = serve(lambda call: Student()(call) if call.temperature is None else NO_TEMPERATURE)
    model = connect("new", endpoint.url)
    results = Runner(model, 8).run(hand_written("no-risk"), items(20), RISK)
    assert not any(result.error for result in results) and sent(endpoint, "temperature") == [0] + [None] * 20
    assert (model.card.temperature, model.card.rejects) == (None, ("temperature",))
    reconnect(model.card, None, endpoint.url).copy(temperature=1.0)("Hello")
    assert sent(endpoint, "temperature")[21:] == [None]


@pytest.mark.parametrize(
    ("fault", "most"),
    [
        (FIVE_AT_MOST, 5),
        (error(400, "Requested sample logprobs of 10, which is greater than max allowed: 3"), 3),
        (error(403, "You are not allowed to request logprobs from this model"), None),
    ],
)
def test_no_more_alternatives_are_asked_for_than_a_server_lists(serve, fault, most):
    endpoint = serve(lambda call: fault if endpoint.last[2].get("top_logprobs", 0) > (most or 0) else "Hi")
    model = connect("azure-like", endpoint.url)
    for one in (lambda: model, lambda: model, lambda: reconnect(model.card, None, endpoint.url)):
        asked = Request(model=model.model, messages=(Message.user("Hello"),), config=Config(logprobs=10))
        assert one()(asked).text == "Hi"
    assert sent(endpoint, "top_logprobs") == [10, most, most, most]


def test_a_card_without_settings_sends_none(serve):
    endpoint = serve()
    model = connect("any", endpoint.url).with_settings(None, None)
    for one in (model, reconnect(model.card, None, endpoint.url)):
        one("Hello")
    assert sent(endpoint, "temperature") == sent(endpoint, "max_tokens") == [None, None]


def test_an_error_that_quotes_a_question_drops_nothing(serve):
    endpoint = serve(lambda call: error(400, "Invalid input: 'my temperature'") if call.n == 2 else Student()(call))
    model = connect("any", endpoint.url)
    assert [decide(model, n).outcome for n in (1, 2)] == ["correct", "failed"] and model.card.temperature == 0


@pytest.mark.slow
def test_a_saved_program_records_what_was_sent(serve, data):
    def script(call):
        too_many = endpoint.last[2].get("top_logprobs", 0) > 5
        return NO_TEMPERATURE if call.temperature is not None else FIVE_AT_MOST if too_many else Student()(call)

    endpoint = serve(script)
    for _ in range(2):  # the second from the cache
        demur.compile(data, risk=RISK, model="new", api_base=endpoint.url, auto="light", threads=1)
        card = json.loads(Path("compiled/program.json").read_text())["model"]
        assert (card["temperature"], card["rejects"], card["most_top_tokens"]) == (None, ["temperature"], 5)
    endpoint.requests.clear()
    assert demur.load("compiled", api_base=endpoint.url)(item(1).question, list(item(1).choices)).action == "answer"
    assert (sent(endpoint, "temperature"), sent(endpoint, "top_logprobs")) == ([None], [5])


def test_a_reply_without_its_token_probabilities_is_asked_for_again(serve):
    lacks = iter([False, True, False])
    endpoint = serve(lambda call: Student()(call).text if next(lacks) else Student()(call))
    model = for_run(connect("routed", endpoint.url))
    assert [decide(model, n, by_token_probability()).outcome for n in (1, 2)] == ["correct"] * 2


@pytest.mark.parametrize("probing", [False, True])
def test_such_a_reply_does_not_spoil_the_next_run(serve, probing):
    endpoint = serve(lambda call: Student()(call).text)
    assert decide(connect("routed", endpoint.url).copy(is_probing=probing), 1, by_token_probability()).error
    endpoint.script = Student()
    assert decide(connect("routed", endpoint.url), 1, by_token_probability()).outcome == "correct"


def test_the_probe_outlasts_one_such_reply_and_pays_once_for_a_model_that_has_none(serve):
    sometimes = serve(lambda call: Student()(call) if call.n else "ANSWER: A")
    assert gives_logprobs(Runner(connect("routed", sometimes.url)), Task(), items(5))
    never = serve(lambda call: "ANSWER: A")
    assert not any(gives_logprobs(Runner(connect("plain", never.url)), Task(), items(5)) for _ in range(2))
    assert len(never.requests) == 3


@pytest.mark.parametrize(
    "fault",
    [
        error(403, 'some/model requires moderation on OpenAI. Your input was flagged for "violence".'),
        Raw(400, {"error": {"code": "content_filter", "message": "The response was filtered."}}),
        Reply("ANSWER: B", finish="content_filter"),
        Raw(200, {"choices": [{"message": {"role": "assistant", "refusal": "I can't."}, "finish_reason": "stop"}]}),
    ],
)
def test_moderation_fails_one_row_and_is_named(serve, fault):
    endpoint = serve(lambda call: Student()(call) if call.n else fault)
    model = for_run(connect("routed", endpoint.url))
    blocked, again, other = (decide(model, n) for n in (0, 0, 1))
    assert (blocked.outcome, other.outcome, len(endpoint.requests)) == ("failed", "correct", 2)
    assert "moderation blocked this question" in blocked.error and again.error == blocked.error


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("anthropic/claude-haiku-4-5", claude(stop="refusal")),
        ("gemini/gemini-2.0-flash", Raw(200, {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}})),
        ("gemini/gemini-2.0-flash", Raw(200, {"candidates": [{"finishReason": "SAFETY", "finishMessage": "No."}]})),
    ],
)
def test_each_providers_own_refusal_is_named(provider, name, reply):
    provider(name, lambda call: reply)
    assert "moderation blocked this question" in decide(connect(name)).error


def test_geminis_delay_is_read_from_its_message(provider, monkeypatch):
    message = "You exceeded your current quota, please check your plan and billing details.\nPlease retry in 41.5s."
    provider("gemini/", lambda call: Raw(429, {"error": {"message": message, "status": "RESOURCE_EXHAUSTED"}}))
    monkeypatch.setattr(model_module, "sleep", (waits := []).append)
    assert decide(connect("gemini/gemini-2.0-flash")).outcome == "failed" and waits == [41.5] * 3


@pytest.mark.parametrize(
    ("name", "variable"),
    [
        ("together_ai/m", "TOGETHER_API_KEY"),
        ("fireworks_ai/m", "FIREWORKS_API_KEY"),
        ("azure/m", "AZURE_OPENAI_API_KEY"),
    ],
)
def test_a_wrong_key_names_the_variable_that_is_read(provider, name, variable):
    endpoint = provider(name, lambda call: error(401, "Bad key"), variable)
    for model in (name, dspy.LM(name)):
        with pytest.raises(SetupError, match=f"Set {variable} in"):
            decide(connect(model))
    assert KEY in str(endpoint.last[1])


def test_a_wrong_key_of_one_model_names_its_own_variable(serve, monkeypatch):
    monkeypatch.setenv("DEMUR_API_KEY_SMALL", KEY)
    with pytest.raises(SetupError, match="Set DEMUR_API_KEY_SMALL in"):
        decide(connect("small", serve(lambda call: error(401, "Bad key")).url))


def test_a_missing_openmp_is_named(monkeypatch):
    Path("xllamacpp.py").write_text("raise ImportError('libgomp.so.1: cannot open shared object file')")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "xllamacpp", raising=False)
    with pytest.raises(SetupError, match="apt install libgomp1"):
        decide(connect(dspy.LM("local/llama.cpp", engine=LlamaEngine(Path("any.gguf")))))


def wordy(call):
    """Every reply is as long as it may be."""
    return Raw(200, Student()(call).as_completion(call) | {"usage": {"prompt_tokens": 100, "completion_tokens": 4096}})


def test_models_and_threads_together_stay_within_the_cap_and_use_most_of_it(provider):
    provider("openai/", wordy)
    purse = Purse(0.25)
    dear, cheap = (for_run(connect(name), purse=purse) for name in ("openai/gpt-4o", "openai/gpt-4o-mini"))
    for model in (dear, cheap):
        with pytest.raises(OutOfCalls, match="--max-cost"):
            Runner(model, 16).run(hand_written("no-risk"), items(100), RISK)
    paid = spending(dear)["cost"] + spending(cheap)["cost"]
    assert 0.247 < paid <= 0.25 and paid == pytest.approx(purse.spent)


def test_a_tight_cap_makes_calls_take_turns_and_not_fail(provider):
    provider("openai/")
    model = for_run(connect("openai/gpt-4o"), purse=Purse(0.06))
    assert not any(result.error for result in Runner(model, 8).run(hand_written("no-risk"), items(24), RISK))


def test_a_call_that_timed_out_counts_in_full_and_a_rejected_one_not_at_all(provider, monkeypatch):
    released, purse = threading.Event(), Purse(1)
    provider("openai/", lambda call: released.wait(5) if call.n else error(400, "no"))
    model = for_run(connect("openai/gpt-4o", timeout=0.2), purse=purse).copy(num_retries=0)
    assert decide(model, 0).error and purse.spent == 0
    assert decide(model, 1).error and 0.04 < purse.spent < 0.05
    released.set()


def test_a_cap_needs_a_price(serve):
    with pytest.raises(InputError, match=r"--max-cost needs the price of mine.*--max-calls"):
        for_run(connect("mine", serve().url), purse=Purse(1))


@pytest.mark.parametrize(("script", "corrections"), [(wordy, 1), (Student(), 0)])
def test_an_estimate_that_is_far_out_is_corrected(provider, capsys, script, corrections):
    provider("openai/", script)
    model = for_run(connect("openai/gpt-4o"))
    estimate.watch(model, estimate.estimate(model.card, 1000, items(5), Task()))
    Runner(model).run(hand_written("no-risk"), items(12), RISK)
    said = capsys.readouterr().err
    assert (
        said.count("will cost about")
        == said.count("first 10 replies, this model will cost about $41.21")
        == corrections
    )


def test_a_used_model_pickles_without_its_key_and_takes_the_environments(serve, monkeypatch):
    endpoint = serve()
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    given = dspy.LM("openai/m", api_base=endpoint.url, api_key=KEY)
    models = [for_run(connect("m", endpoint.url, temperature=0.5)), connect(given, temperature=0.5)]
    assert [decide(model).outcome for model in models] == ["correct"] * 2
    pickled = pickle.dumps([*models, no_model()])
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-of-the-other-machine")
    assert KEY.encode() not in pickled
    for model in pickle.loads(pickled)[:2]:
        model("Hello")
        assert (endpoint.last[1]["Authorization"], endpoint.last[2]["temperature"]) == (
            "Bearer dummy-of-the-other-machine",
            0.5,
        )


def test_no_header_password_or_engine_carries_a_key_into_a_pickle(serve):
    address = serve().url.replace("://", f"://me:{KEY}@") + f"?key={KEY}"
    secrets = {"api_key": KEY, "extra_headers": {"X-Pass": KEY}, "aws_secret_access_key": KEY, "api_base": address}
    custom = scripted(Student())
    custom.engine.passphrase = KEY
    pickled = pickle.dumps([connect("m", address), connect(dspy.LM("openai/m", **secrets)), connect(custom)])
    assert KEY.encode() not in pickled
    with pytest.raises(SetupError, match="set_lm"):
        pickle.loads(pickled)[2]("Hello")


@pytest.mark.slow
@pytest.mark.parametrize("command", [["gamble"], ["compare"], ["proofs", "run"]])
def test_each_command_stops_at_the_cap(cli, provider, command):
    usage = {"usage": {"prompt_tokens": 100, "completion_tokens": 4096}}
    endpoint = provider("openai/", lambda call: Raw(200, Reply("ANSWER: A\nCHOICE: Y").as_completion(call) | usage))
    ran = cli(*command, "--model", "openai/gpt-4o", "--max-cost", 0.16)
    assert (ran.code, len(endpoint.requests)) == (1, 3) and "Raise --max-cost" in ran.err


def billed(usage, **further):
    return lambda call: Raw(200, Student()(call).as_completion(call) | {"usage": usage, **further})


@pytest.mark.parametrize(
    ("name", "settings", "reply", "cost"),
    [
        ("gpt-4o-mini", {}, {}, 1000 * 1.5e-7 + 10 * 6e-7),
        ("gpt-4o-mini", {"service_tier": "priority"}, {}, 1000 * 2.5e-7 + 10 * 1e-6),
        ("gpt-4o-mini", {}, {"service_tier": "priority"}, 1000 * 2.5e-7 + 10 * 1e-6),
        ("gpt-5.6", {"model_type": "chat"}, {"written": 800}, 200 * 5e-6 + 800 * 6.25e-6 + 10 * 3e-5),
    ],
)
def test_a_call_costs_what_its_tier_and_its_cache_writes_do(provider, name, settings, reply, cost):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10}
    usage["prompt_tokens_details"] = {"cache_write_tokens": reply.get("written", 0)}
    provider("openai/", billed(usage, service_tier=reply.get("service_tier")))
    purse = Purse(5)
    model = for_run(connect(f"openai/{name}", settings=settings), purse=purse)
    assert decide(model).outcome == "correct"
    assert purse.spent == spending(model)["cost"] == pytest.approx(cost)


def test_a_modules_lm_with_no_limit_on_its_replies_runs_under_a_small_cap(provider):
    provider("openai/")
    model = for_run(connect("openai/gpt-4o").with_settings(None, None), purse=Purse(0.02))
    assert decide(model).outcome == "correct"


def test_the_cap_holds_on_the_priority_tier(provider):
    provider("openai/", wordy)
    purse = Purse(0.5)
    model = for_run(connect("openai/gpt-4o", settings={"service_tier": "priority"}), purse=purse)
    with pytest.raises(OutOfCalls):
        Runner(model, 16).run(hand_written("no-risk"), items(100), RISK)
    assert 0.4 < purse.spent <= 0.5


def test_near_the_cap_a_reply_gets_the_room_that_is_left_and_is_not_kept_if_cut_short(provider):
    def script(call):
        limit = endpoint.last[2]["max_completion_tokens"]
        usage = {"prompt_tokens": 100, "completion_tokens": limit if call.n else 10}
        return Raw(
            200, Reply("ANSWER: A", finish="length" if call.n else "stop").as_completion(call) | {"usage": usage}
        )

    endpoint, purse = provider("openai/", script), Purse(0.02)
    model = for_run(connect("openai/gpt-4o"), purse=purse)
    assert decide(model, 0).outcome == "correct"
    with pytest.raises(OutOfCalls, match=r"of \$0.02, \$0.02 is spent, and a reply needed more than"):
        decide(model, 1)
    assert 0.018 < purse.spent <= 0.02
    decide(for_run(connect("openai/gpt-4o")), 1)
    assert sent(endpoint, "max_completion_tokens")[2:] == [4096]


@pytest.mark.slow
def test_a_reasoning_models_compile_uses_its_cap_and_ends_with_a_program(cli, provider):
    provider("openai/", billed({"prompt_tokens": 100, "completion_tokens": 100}))
    flags = ["--model", "openai/gpt-5", "--setting", "model_type=chat", "--max-cost", 0.3, "--json"]
    report = cli("compile", "--risk", "1,-8", *flags).json
    assert 0.27 < report["usage"]["cost"] <= 0.3 and report["search"]["ran_out_of_calls"]
    assert report["methods"]["compiled"]["n"] >= 10 and Path("compiled/program.json").exists()
