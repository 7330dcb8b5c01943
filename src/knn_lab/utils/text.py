"""Phrases that error messages and notes share."""

from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches
from typing import SupportsInt

MAX_LISTED_CHOICES = 20
MIN_SIMILARITY = 0.75  # one wrong or swapped character in four


def suggest_choices(value: object, choices: Iterable[object]) -> str:
    """Return sentences that list `choices`, after the one that `value` nearly matches, if any.

    Examples
    --------
    >>> suggest_choices("wien", ["iris", "wine"])
    "Did you mean 'wine'? Choose from: iris, wine."
    >>> suggest_choices("price", ["iris", "wine"])
    'Choose from: iris, wine.'
    """
    names = [str(choice) for choice in choices]
    match = find_near_match(str(value), names)
    hint = "" if match is None else f"Did you mean {match!r}? "
    ending = ", ..." if len(names) > MAX_LISTED_CHOICES else "."
    return f"{hint}Choose from: {', '.join(names[:MAX_LISTED_CHOICES])}{ending}"


def find_near_match(text: str, names: Iterable[str]) -> str | None:
    """Return the name that `text` misspells, or None.

    A prefix that both share up to a dot does not count, so `study.x` is not near `study.y`.
    """
    name_by_key = {name.casefold(): name for name in names}
    text = text.casefold()
    for key in get_close_matches(text, name_by_key, n=5, cutoff=MIN_SIMILARITY):
        parts, key_parts = text.split("."), key.split(".")
        if len(parts) != len(key_parts) or all(
            SequenceMatcher(None, *pair).ratio() >= MIN_SIMILARITY
            for pair in zip(parts, key_parts, strict=True)
        ):
            return name_by_key[key]
    return None


def pluralize(count: SupportsInt, noun: str) -> str:
    """Return `count` and `noun`, such as "1 row" or "1,200 rows"."""
    return f"{int(count):,} {noun}{'' if count == 1 else 's'}"
