"""Alignment of tokens with the words of the original text."""

from itertools import pairwise

from tokenizers import Encoding


def find_word_spans(text: str, encoding: Encoding) -> tuple[list[int], list[tuple[int, int]]]:
    """Return the token boundaries of the words in `text`, and their non-overlapping `(start, end)` character spans.

    Word `i` has the tokens `boundaries[i]:boundaries[i + 1]`. A character that normalization expands to several
    words, such as "…" or "½", is one word. `encoding` must have no special tokens.
    """
    boundaries: list[int] = []
    spans: list[tuple[int, int]] = []
    previous_word_id = None
    for index, (word_id, (start, end)) in enumerate(zip(encoding.word_ids, encoding.offsets, strict=True)):
        if spans and (word_id == previous_word_id or start < spans[-1][1]):
            spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
        else:
            boundaries.append(index)
            spans.append((start, end))
        previous_word_id = word_id
    # The offsets omit a final combining mark that normalization composed or removed.
    for index, ((start, end), (next_start, _)) in enumerate(pairwise([*spans, (len(text), len(text))])):
        while end < next_start and text[end].isprintable() and text[end] not in " \ufffd":
            end += 1
        spans[index] = (start, end)
    return [*boundaries, len(encoding.ids)], spans
