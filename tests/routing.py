"""Made-up tickets, and an embedder that knows only their words."""

import random
import zlib

import numpy as np

import demur

LABELS = ("billing", "delivery", "fraud", "legal")


def words(texts, digits=0.04):
    vectors = np.zeros((len(texts), 64))
    for vector, text in zip(vectors, texts, strict=True):
        for word in text.lower().replace(":", "").split():
            weight = digits if word.isdigit() else 1
            vector += np.random.default_rng(zlib.crc32(word.encode())).normal(size=64) * weight
    return vectors


def stored_words(texts):
    """The embedder that the stored memories were made with."""
    return words(texts, digits=0.2)


def tickets(count, start=0, labels=LABELS, vague=0.3):
    """Most name their label's subject. The others could be anything."""
    rows = []
    for n in range(start, start + count):
        rng, label = random.Random(n), labels[n % len(labels)]
        subject = "something" if rng.random() < vague else f"{label} {label}-{rng.randrange(3)}"
        rows.append({"id": f"T{n}", "text": f"item {n} about {subject}", "label": label})
    return rows


def compiled(rows=None, **options):
    defaults = {"risk": "1,-8", "embedder": words} | (
        {"auto": "light"} if "model" in options else {"memory_only": True}
    )
    return demur.compile(rows or tickets(300), **defaults | options)
