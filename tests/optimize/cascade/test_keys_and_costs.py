import pandas
import pytest

import demur
from demur.models.connect import connect
from demur.models.costs import Costs
from demur.models.meter import Spend
from demur.models.model import ModelCard
from demur.models.several import addresses_by_name, connect_each
from demur.programs.binding import Binding

from modules import lm_at

NAMES = ["openai/small", "openai/big"]
NO_KEY = "Bearer no-key-needed"
pytestmark = pytest.mark.filterwarnings("ignore::demur.programs.binding.OtherModelWarning")


@pytest.fixture
def servers(serve, monkeypatch):
    """The last stands in for OpenAI."""
    *own, hosted = (serve(lambda call: "Hello") for _ in range(3))
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-openai")
    monkeypatch.setenv("OPENAI_BASE_URL", hosted.url)
    return *own, hosted


def bound(cards, api_base, lm=None):
    binding = Binding(api_base)
    binding.describe(cards, NAMES, has_caps=False)
    binding.choose(lm)
    return binding


def key_sent(model, server):
    model("Hello, item 1")
    return server.last[1]["Authorization"]


def test_a_private_stage_beside_a_hosted_one_is_not_sent_the_providers_key(servers, monkeypatch):
    private, _, _ = servers
    cards, address = [ModelCard(NAMES[0], needs_address=True), ModelCard(NAMES[1])], {"small": private.url}
    assert key_sent(bound(cards, address)[NAMES[0]], private) == NO_KEY
    monkeypatch.setenv("DEMUR_API_KEY", "dummy-demur")
    assert key_sent(bound(cards, address)[NAMES[0]], private) == "Bearer dummy-demur"


def test_nor_is_an_lm_object_that_was_chosen_alone(servers):
    private, _, _ = servers
    small, _ = connect_each([lm_at(private, NAMES[0]), NAMES[1]], None)
    assert key_sent(bound([small.card], private.url)[NAMES[0]], private) == NO_KEY


def test_a_replaced_stage_is_sent_no_shared_key_among_several_servers(servers, monkeypatch):
    first, second, _ = servers
    monkeypatch.setenv("DEMUR_API_KEY", "dummy-demur")
    cards, other = [ModelCard(name, needs_address=True) for name in NAMES], {NAMES[0]: "openai/small-v2"}
    assert key_sent(bound(cards, [first.url, second.url], other)[NAMES[0]], first) == NO_KEY
    assert key_sent(bound(cards, first.url, other)[NAMES[0]], first) == "Bearer dummy-demur"
    monkeypatch.setenv("DEMUR_API_BASE_OPENAI_SMALL_V2", first.url)
    assert key_sent(bound(cards, {"big": second.url}, other)[NAMES[0]], first) == NO_KEY


def test_a_models_own_variable_gives_its_address_unless_a_flag_does(servers, monkeypatch):
    first, second, hosted = servers
    monkeypatch.setenv("DEMUR_API_BASE_OPENAI_SMALL", first.url)
    monkeypatch.setenv("DEMUR_API_BASE_OPENAI_BIG", second.url)
    small, big = connect_each(NAMES, None)
    assert (key_sent(small, first), key_sent(big, second)) == (NO_KEY, NO_KEY) and not hosted.requests
    assert [model.address for model in connect_each(NAMES, ["none", first.url])] == [hosted.url, first.url]
    assert connect(NAMES[0]).address == first.url


def test_a_short_name_is_taken_where_only_one_model_has_it():
    assert addresses_by_name(["small=http://127.0.0.1:1"], NAMES) == {"openai/small": "http://127.0.0.1:1"}
    with pytest.raises(demur.InputError, match="given for small"):
        addresses_by_name(["small=http://127.0.0.1:1"], ["a/small", "b/small"])


def test_a_mistyped_name_and_a_free_model_get_one_warning_each(capsys):
    costs = Costs.parse(["smal=0.5", "checker=0.05"], NAMES[:1], others=True)
    assert "names 'smal'" in capsys.readouterr().err
    assert [costs.of_calls(ModelCard(name), Spend(2)) for name in ("openai/checker", *NAMES[:1] * 2)] == [0.1, 0, 0]
    assert capsys.readouterr().err.count("has no cost") == 1
    for given, otherwise in (({"small": 0.1, "big": 0}, 0), ({"small": 0.1}, 0.2), (None, 0)):
        Costs.parse(given, NAMES, otherwise).of_a_call(NAMES[1])
    assert not capsys.readouterr().err


@pytest.mark.slow
def test_a_log_warns_of_a_model_without_a_cost_and_each_step_names_its_model(capsys):
    rows = [(n, name, 0.99 if n % 10 < k else 0.4, n % 10 < k) for n in range(200) for name, k in (("a", 6), ("b", 9))]
    log = pandas.DataFrame(rows, columns=["id", "model", "confidence", "correct"])
    policy = demur.calibrate(log.confidence, log.correct, "1,-8", ids=log.id, models=log.model, model_cost={"b": 0.2})
    assert "a has no cost" in capsys.readouterr().err
    steps = [policy.step(given).as_dict() for given in ({}, {"a": 0.99}, {"a": 0.4})]
    assert [(step["action"], step["model"]) for step in steps] == [("ask", "a"), ("answer", "a"), ("ask", "b")]
