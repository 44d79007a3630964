import dspy
import numpy as np
import pytest

from demur import InputError
from demur.models.embedder import connect_embedder

from endpoint import Raw


@pytest.mark.slow
def test_a_texts_vector_is_the_same_in_any_batch_and_a_long_one_is_read_from_its_start():
    embedder, long = connect_embedder(), "My parcel is late. " * 60
    texts = ["Refund me", "Pay me", "Where is my parcel, please?", long, long + "Also, I was charged twice."]
    together = embedder(texts)
    assert together == pytest.approx(np.concatenate([embedder([text]) for text in texts]), abs=1e-6)
    assert together[3] == pytest.approx(together[4], abs=1e-6) and together[0] @ together[1] > together[0] @ together[2]


@pytest.mark.parametrize("name", ["embeder", "/no/such/folder", "./models/minilm"])
def test_a_mistyped_folder_is_not_taken_for_a_provider(name):
    with pytest.raises(InputError, match="no embedder's folder"):
        connect_embedder(name)


@pytest.mark.slow
def test_a_hosted_embedder(serve, monkeypatch):
    rows = [{"object": "embedding", "index": 0, "embedding": [3.0, 4.0]}]
    endpoint = serve(lambda call: Raw(200, {"object": "list", "model": "m", "data": rows}))
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    assert connect_embedder("openai/m")(["Help"]).tolist() == [pytest.approx([0.6, 0.8])]
    assert endpoint.last[0] == "/v1/embeddings"


@pytest.mark.parametrize("vectors", [[[1.0, float("nan")]], [1.0], []])
def test_an_embedder_must_give_a_finite_row_for_each_text(vectors):
    with pytest.raises(dspy.DSPyError, match="finite numbers"):
        connect_embedder(lambda texts: vectors)(["Help"])
