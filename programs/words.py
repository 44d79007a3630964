"""TF-IDF of a text's words and letters, in any script. Features are hashed, so a program need store only its texts."""

import re
import zlib
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from demur.question import fold

MOST_CHARACTERS = 10_000  # of one text
BITS = 20  # of a feature's number
LETTERS = 4  # in a run of characters
BLOCK = 512  # texts at a time
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Thai to Chinese: a character is a word
)
_WORD = re.compile(rf"[{_UNSPACED}\u2600-\u27bf\U0001f000-\U0001faff?]|[^\W{_UNSPACED}]+")
_ODD = np.uint64(0x9E3779B97F4A7C15)  # Knuth's multiplier, which spreads any bits over the top ones


def words_of(text: str) -> list[str]:
    return _WORD.findall(text)


def numbered(words: Sequence[str]) -> np.ndarray:
    return np.fromiter(map(zlib.crc32, map(str.encode, words)), np.uint64, len(words))


def runs(items: np.ndarray, length: int) -> np.ndarray:
    """A hash of every run of that many neighbours."""
    count = max(len(items) - length + 1, 0)
    hashes = np.full(count, length, np.uint64)
    for offset in range(length):
        hashes = (hashes + items[offset : offset + count]) * _ODD
    return hashes


class Words:
    """Two texts' similarity is the mean of two cosines: of their words and pairs, and of their runs of letters."""

    def __init__(self, texts: Sequence[str]) -> None:
        counts = _counted(texts)
        # A feature that no row has still lengthens a text's vector, so unknown words make it like no row.
        # The root of the usual weight did better on long tickets, where rare tokens are mostly pasted logs.
        rows_with = [np.maximum(np.bincount(its.indices, minlength=2**BITS), 1) for its in counts]
        self._rarity = [np.sqrt(1 + np.log((1 + len(texts)) / (1 + its)), dtype=np.float32) for its in rows_with]
        self.vectors = self._weighed(counts)
        self._by_feature = self.vectors.T.tocsr()

    def read(self, texts: Sequence[str]) -> sparse.csr_array:
        return self._weighed(_counted(texts))

    def cosines(self, vectors: sparse.csr_array) -> np.ndarray:
        """[text, row]"""
        cosines: np.ndarray = (vectors @ self._by_feature).toarray()
        return cosines

    def _weighed(self, counts: Sequence[sparse.csr_array]) -> sparse.csr_array:
        for its, rarity in zip(counts, self._rarity, strict=True):
            its.data = (1 + np.log(its.data)) * rarity[its.indices]
            lengths = np.sqrt(2 * its.power(2).sum(axis=1))
            its.data /= np.repeat(lengths, np.diff(its.indptr))
        return sparse.hstack(counts, format="csr")


def _counted(texts: Sequence[str]) -> list[sparse.csr_array]:
    blocks = []
    for start in range(0, len(texts), BLOCK):
        folded = [fold(text[:MOST_CHARACTERS]) for text in texts[start : start + BLOCK]]
        blocks.append([_tally(list(map(features, folded))) for features in (_words_and_pairs, _letters)])
    return [sparse.vstack(kind, format="csr") for kind in zip(*blocks, strict=True)]


def _words_and_pairs(text: str) -> np.ndarray:
    words = numbered(words_of(text))
    return np.concatenate([runs(words, 1), runs(words, 2)])


def _letters(text: str) -> np.ndarray:
    """Runs within a word, with the spaces around it."""
    letters = np.frombuffer(f" {text} ".encode("utf-32-le", "replace"), "<u4").astype(np.uint64)
    is_space = letters == ord(" ")
    within: np.ndarray = runs(letters, LETTERS)[~(is_space[1:-2] | is_space[2:-1])]
    return within


def _tally(hashes: Sequence[np.ndarray]) -> sparse.csr_array:
    features = (np.concatenate(hashes) >> np.uint64(64 - BITS)).astype(np.int32)
    starts = np.cumsum([0, *map(len, hashes)], dtype=np.int32)
    counts = sparse.csr_array((np.ones(len(features), np.float32), features, starts), (len(hashes), 2**BITS))
    counts.sum_duplicates()
    return counts
