"""Counts the words of a text."""

import re
from collections import Counter


def most_common(text: str, limit: int) -> list[tuple[str, int]]:
    """The commonest words, ignoring case. Ties go by the alphabet."""
    counts = Counter(re.findall(r"\w+", text.casefold()))
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:limit]
