"""Keeps a secret that was typed in the wrong place out of the error that quotes it.

A misplaced secret can be known only by its shape, so a long name with a digit may be masked too.
That suits errors about options and settings, whose reader has the value at hand, and no others.
"""

import re

MASK = "***"

_CREDENTIALS = re.compile(
    r"""
      (?<![^\s'"(]) [^\s'"(]+ :/ .* (?=@)    # a URL up to its host, even with spaces
    | (?<![^\s'"(]) [^\s'"(/] \S* (?=@)      # the same without a scheme, unless it is a path
    | (?P<key>(?:pass\w*|pwd)\s*=\s*) .*     # libpq's, whose quoting leaves its end in doubt
    | (?<=\b(?:role|user)\ ") [^"]*          # PostgreSQL's, for a URL that lacks its colon
    | -----BEGIN (?s:.*) -----               # a key in place of its file
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LONG_WORD = re.compile(r"""[^\s'"`(),:]{20,}""")
# A path, a pattern, a variable, or what ends as a file, a host or a module does.
_NAME = re.compile(r"(\w+=)?[/.~\[].*|MACHINERY_\w+\W?|.*\.[a-z0-9_]+\W?")


def masked(text: str) -> str:
    text = _CREDENTIALS.sub(lambda found: (found["key"] or "") + MASK, text)
    return _LONG_WORD.sub(lambda found: MASK if _is_like_a_token(found[0]) else found[0], text)


def _is_like_a_token(word: str) -> bool:
    mixed = any(map(str.isdigit, word)) and any(map(str.isalpha, word))
    return mixed and not _NAME.fullmatch(word)
