"""Detection of strings that the vocabulary excludes at any frequency: long numbers, keys and user names."""

import re

# 7 or more digits in groups, as card, phone and account numbers are written.
_GROUPED_NUMBER = re.compile(r"\d(?:[\s./()-]{0,3}\d){6,}+")
_NON_DIGIT = re.compile(r"\D")
_DIGIT = re.compile(r"\d")
_SHORT_CODE = re.compile(r"(?=.{1,9}$)\D*\d{1,3}\D*")  # mp3, 2fa, 404, windows10
# 20 or more letters, hexadecimal, or 12 or more letters with 5 consecutive consonants.
_ALPHABETIC_KEY = re.compile(r"[a-z]{20}|^[a-f]{8,}$|^(?=[a-z]{12}).*[b-df-hj-np-tv-xz]{5}")
_PLAIN_WORD = re.compile(r"""["'(]*[A-Za-z][a-z]*(?:'s)?["'),.:;!?]*""")  # nearly all input; a fast path
_ALPHABETIC_SCRIPT_SPAN = re.compile("[!-~\u00c0-\u052f]{2,}")  # ASCII, Latin, Greek and Cyrillic
_ALPHANUMERIC_SPAN = re.compile(r"[A-Za-z0-9]+")
_CLASS_TRANSITION = re.compile(r"[a-z](?=[A-Z])|[A-Za-z](?=[0-9])|[0-9](?=[A-Za-z])")
_PASSWORD_ASSIGNMENT = re.compile(r"""(?i)(password|passwd|pwd|secret)["']? ?[=:] """)
_CREDENTIAL_SYNTAX = re.compile(
    r"(?:@|%40)\w"  # an email address, a handle, or the user information of a URL
    r"|(?:\b[A-Z0-9]{4,6}-){3}"  # a licence key
    r"|(?i:password|passwd|pass|pwd|secret|token|key|user|username|login)[\"']?[=:][\"']?\w"
)


def join_digit_groups(text: str) -> str:
    """Remove the separators inside long numbers, so that no group is counted as a short number."""
    return _GROUPED_NUMBER.sub(lambda match: _NON_DIGIT.sub("", match[0]), text)


def join_password_assignments(text: str) -> str:
    """Remove the spaces in `password: value`, so that `remove_credentials` matches one span."""
    return _PASSWORD_ASSIGNMENT.sub(r"\1=", text) if ":" in text or "=" in text else text


def contains_digit(word: str) -> bool:
    return _DIGIT.search(word) is not None


def is_sensitive_word(word: str) -> bool:
    """Return whether a lowercase `word` has the form of a long number or a key."""
    if word.isalpha() or not contains_digit(word):
        return len(word) >= 8 and _ALPHABETIC_KEY.search(word) is not None
    return _SHORT_CODE.fullmatch(word) is None


def _is_credential(span: str) -> bool:
    # Random base64 has about 0.4 transitions per character, and camelCase identifiers under 0.2.
    transition_count = len(_CLASS_TRANSITION.findall(span))
    if transition_count >= max(3, len(span) / 5) or _CREDENTIAL_SYNTAX.search(span):
        return True
    return any(not part.isdigit() and is_sensitive_word(part) for part in _ALPHANUMERIC_SPAN.findall(span.lower()))


def remove_credentials(text: str) -> str:
    """Replace each key, email address and handle in a case-preserved `text` with a space.

    The whole span between spaces is removed, since the tokenizer splits a key at its punctuation into fragments
    that can look like words.
    """
    if _PLAIN_WORD.fullmatch(text):
        return text
    return _ALPHABETIC_SCRIPT_SPAN.sub(lambda match: " " if _is_credential(match[0]) else match[0], text)
