"""Merging of label spellings, such as `Billing` and `billing`, or `1.0` and `1`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from hybridtc.data.label_hierarchy import split_label

_WORD_BREAK = re.compile(r"(?<=[^\W\d_])(?:[\s_-]+(?=[^\W\d_])|\.$)")
_INTEGRAL_FLOAT = re.compile(r"([+-]?\d+)\.0+")


def _normalize_label(name: str) -> str:
    """Normalize case, Unicode form and `>`, and remove word breaks, a trailing period and a zero fractional part.

    Other digits are preserved, so `007` and `7` stay distinct, as do `1.10` and `1.1`.
    """
    name = " ".join(unicodedata.normalize("NFKC", name).casefold().replace("\u2019", "'").split())
    name = " > ".join(split_label(name))
    if match := _INTEGRAL_FLOAT.fullmatch(name):
        return match[1]
    return _WORD_BREAK.sub("", name)


def group_spellings(names: Iterable[str]) -> dict[str, list[str]]:
    """Group label names by their normalized form."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(_normalize_label(name), []).append(name)
    return groups


def find_merges(name_counts: Counter[str], known_names: Sequence[str]) -> dict[str, str]:
    """Map each variant spelling to its canonical one: the model's spelling, or else the most frequent.

    Args:
        name_counts: The frequency of each label name in the data.
        known_names: The labels of a trained model. A name that matches several of them is not merged.
    """
    known_groups = group_spellings(known_names)
    merges: dict[str, str] = {}
    for normalized, spellings in group_spellings(name_counts.keys() - set(known_names)).items():
        known_spellings = known_groups.get(normalized, [])
        if len(known_spellings) > 1:
            continue
        if known_spellings:
            canonical = known_spellings[0]
        elif normalized.isdigit() and normalized in spellings:  # prefer "1" to "1.0" at any frequency
            canonical = normalized
        else:
            canonical = min(spellings, key=lambda name: (-name_counts[name], name))
        merges |= {name: canonical for name in sorted(spellings) if name != canonical}
    return merges
