"""The strongest simple routers: a logistic model on TF-IDF or on demur's own embedder, with a tuned threshold."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_union
from sklearn.preprocessing import FunctionTransformer

from demur import Risk
from demur.models.embedder import connect_embedder

STRENGTHS = (3, 30)  # of scikit-learn's C; the one with the better held-out accuracy is taken
MOST_CHARACTERS = 4000

Guesses = tuple[np.ndarray, np.ndarray]  # each row's label and a confidence
_vectors: dict[str, np.ndarray] = {}


def embed(texts: Sequence[str]) -> np.ndarray:
    """The default embedder, reading each text once however many methods ask."""
    if new := list(set(texts) - set(_vectors)):
        _vectors.update(zip(new, connect_embedder()(new), strict=True))
    return np.array([_vectors[text] for text in texts])


def embedding() -> FunctionTransformer:
    return FunctionTransformer(lambda texts: embed(list(texts)))


def tf_idf() -> object:
    common = {"sublinear_tf": True, "min_df": 2, "preprocessor": lambda text: text[:MOST_CHARACTERS].lower()}
    words = TfidfVectorizer(ngram_range=(1, 2), **common)
    return make_union(words, TfidfVectorizer(analyzer="char_wb", ngram_range=(4, 4), **common))


def logistic(
    features: Callable[[], object], texts: Sequence[str], labels: Sequence[str], new: Sequence[str]
) -> tuple[Guesses, Guesses]:
    """Its cross-validated guesses at the labelled texts, and its guesses at the new ones."""
    reader, truth = features(), np.array(labels)
    seen, classes, folds = reader.fit_transform(texts), np.unique(truth), StratifiedKFold(shuffle=True, random_state=0)
    models = [LogisticRegression(C=strength, max_iter=300) for strength in STRENGTHS]
    with warnings.catch_warnings(action="ignore"):  # of labels with fewer rows than there are folds
        held_out = [cross_val_predict(model, seen, truth, cv=folds, method="predict_proba") for model in models]
    best = int(np.argmax([np.mean(classes[p.argmax(axis=1)] == truth) for p in held_out]))
    tested = models[best].fit(seen, truth).predict_proba(reader.transform(new))
    return tuple((classes[p.argmax(axis=1)], p.max(axis=1)) for p in (held_out[best], tested))


def with_best_threshold(held_out: Guesses, labels: Sequence[str], tested: Guesses, risk: Risk) -> np.ndarray:
    """Which new rows are answered, from the threshold that earns most on the cross-validated guesses."""
    order = np.argsort(-held_out[1])
    gains = np.cumsum(np.where(held_out[0] == np.array(labels), risk.correct, risk.wrong)[order] - risk.refuse)
    return tested[1] >= held_out[1][order[gains.argmax()]]
