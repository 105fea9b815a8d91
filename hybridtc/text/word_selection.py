"""Selecting, from a vocabulary of many languages, the words that are likely to be in the language of a corpus."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

_MIN_SCRIPT_FRACTION = 0.1
_MAX_RANK_PENALTY = 0.5


def _get_script(word: str) -> str:
    return unicodedata.name(word[0], "").partition(" ")[0]


def _list_trigrams(word: str) -> list[str]:
    padded = f" {word} "
    return [padded[start : start + 3] for start in range(len(word))]


def rank_by_resemblance(words: Sequence[str], occurrences: Mapping[str, int]) -> list[str]:
    """Return the `words` in the main scripts of a corpus, by the fraction of their character trigrams that it has.

    Args:
        words: The candidates by descending frequency, which also counts in the ranking.
        occurrences: The count of each word of the corpus.
    """
    corpus_words = list(filter(str.isalpha, occurrences))
    script_counts: Counter[str] = Counter()
    for word in corpus_words:
        script_counts[_get_script(word)] += occurrences[word]
    min_count = _MIN_SCRIPT_FRACTION * script_counts.total()
    trigrams = {trigram for word in corpus_words for trigram in _list_trigrams(word)}
    scores = {
        word: sum(map(trigrams.__contains__, _list_trigrams(word))) / len(word) - _MAX_RANK_PENALTY * rank / len(words)
        for rank, word in enumerate(words)
        if script_counts[_get_script(word)] >= min_count
    }
    return sorted(scores, key=scores.__getitem__, reverse=True)
