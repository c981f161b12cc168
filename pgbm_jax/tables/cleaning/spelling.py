"""How near a text is to a category: within a few edits, a slip that may be another name, or a typo that hardly is."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

_MOST_SEARCHED = 2000  # Levels. Among more, a search would be quadratic, and only a key proposes one.
_NEAREST = 3
_CHARACTERS_PER_EDIT = 3  # A text with more edits is not taken for the level.
_CHARACTERS_PER_SLIP = 15
_SHORTEST_WORD = 4  # One edit of a shorter word, as in "Type A", gives another word.
_SHORTEST_SUBSTITUTED = 6  # In a shorter word, another letter gives another name: Iran and Iraq.
_LEAST_HABIT = 10  # Distinct texts that must show a habit, in more than one column.
_LEAST_REPLACED = 5  # Distinct characters that it must replace. If only an a replaces an o, Roberta may be true.
_HABIT_SHARE = 0.25  # Of all substitutions. No letter is so common in true names.
_RARER, _RARER_BY_HABIT = 10, 2  # How many times rarer than a level its repeated misspelling is.


def folded(text: str) -> str:
    return " ".join(text.casefold().split())


def are_forms(text: str, level: str) -> bool:
    """Whether they differ only in case, spaces, accents, or the marks between words, as Sao Paulo and St Louis may."""
    return folded(text) == folded(level) or (len(level) > _SHORTEST_WORD and _bare(text) == _bare(level))


def edits(texts: Sequence[str], levels: Sequence[str]) -> np.ndarray:
    """The Damerau-Levenshtein distances, in which a swap of neighbours is one edit."""
    return process.cdist(texts, levels, scorer=OSA.distance, processor=folded, dtype=np.int32)


def nearest(texts: Sequence[str], levels: Sequence[str]) -> np.ndarray:
    """The places of the few levels that are nearest to each text."""
    if len(levels) > _MOST_SEARCHED:
        return np.zeros((len(texts), 0), int)
    return np.argsort(edits(texts, levels), axis=1, kind="stable")[:, :_NEAREST]


def is_near(text: str, level: str, habits: str) -> bool:
    distance = OSA.distance(text, level, processor=folded)
    return distance <= max(len(level) // _CHARACTERS_PER_EDIT, 1) or is_habit(text, level, habits)


def is_habit(text: str, level: str, habits: str) -> bool:
    """Whether they differ only where the text has a character that this table often has in place of others."""
    wrong = [seen for seen, _ in _substituted(text, level)]
    return bool(wrong) and len(wrong) < len(text) and set(wrong) <= set(habits)


def is_slip(text: str, level: str) -> bool:
    """Whether they differ only by small edits within words. A digit, a sign or a suffix makes another thing."""
    if are_forms(text, level):
        return True
    text, level = folded(text), folded(level)
    if re.sub(r"[^\W\d]+", "a", text) != re.sub(r"[^\W\d]+", "a", level):
        return False
    slips = [pair for pair in zip(re.findall(r"\w+", text), re.findall(r"\w+", level), strict=True) if len({*pair}) > 1]
    for seen, meant in slips:
        is_substituted = len(seen) == len(meant) and sorted(seen) != sorted(meant)
        if (
            len(meant) < (_SHORTEST_SUBSTITUTED if is_substituted else _SHORTEST_WORD)
            or not meant.isalpha()
            or seen[0] != meant[0]
            or (seen.rstrip("ivx") == meant.rstrip("ivx") and "ii" in seen[-2:] + meant[-2:])  # Roman numerals.
            or (seen.startswith(meant) and seen[-1] != meant[-1])
            or OSA.distance(seen, meant) > 1 + len(meant) // _CHARACTERS_PER_SLIP
        ):
            return False
    return True


def is_typo(text: str, level: str) -> bool:
    """Whether a slip is also of a kind that seldom gives another true name.

    One letter for another often does, as in nitrite and nitrate, and so do an ending and the capitals of a symbol.
    """
    if are_forms(text, level):
        is_symbol = len(level) <= _SHORTEST_WORD or bool(re.search(r"\d|\w[A-Z]", level))
        return not is_symbol or re.findall("[A-Z]", text) == re.findall("[A-Z]", level)
    words = zip(folded(text).split(), folded(level).split(), strict=False)
    return all(
        one[-1] == other[-1] and (len(one) != len(other) or sorted(one) == sorted(other)) for one, other in words
    )


def habits_in(columns: Iterable[tuple[Sequence[str], Sequence[str]]]) -> str:
    """The characters that often stand in place of others, as a stuck key, OCR or a wrong encoding leaves them.

    Each column is given as its texts that occur once, and its levels.
    """
    texts, places = collections.Counter[str](), collections.Counter[str]()
    pairs: set[tuple[str, str]] = set()
    for lone, levels in columns:
        own = collections.Counter[str]()
        lone = lone[:_MOST_SEARCHED]
        for text, near in zip(lone, nearest(lone, levels), strict=True):
            if len(near) and len(text) >= _SHORTEST_SUBSTITUTED and is_near(text, levels[near[0]], ""):
                substituted = _substituted(text, levels[near[0]])
                own.update({seen for seen, _ in substituted})
                pairs.update(substituted)
        texts.update(own)
        places.update(own.keys())
    least = max(_LEAST_HABIT, _HABIT_SHARE * texts.total())
    replaced = collections.Counter(seen for seen, _ in pairs)
    common = (one for one, count in texts.items() if count >= least and places[one] > 1)
    return "".join(sorted(one for one in common if replaced[one] >= _LEAST_REPLACED))


def are_variants(levels: Sequence[str], counts: np.ndarray, habits: str) -> np.ndarray:
    """The levels that repeat, but are still slips of a far commoner one."""
    found = np.zeros(len(levels), bool)
    if len(levels) <= _MOST_SEARCHED:
        for at, other in np.argwhere(_RARER_BY_HABIT * counts[:, None] <= counts):
            text, level = levels[at], levels[other]
            if abs(len(text) - len(level)) <= 1 and not found[at]:
                is_rare = _RARER * counts[at] <= counts[other] and len(level) >= _SHORTEST_WORD
                is_rare_slip = is_rare and is_near(text, level, "") and is_slip(text, level)
                found[at] = is_rare_slip or (bool(habits) and is_habit(text, level, habits))
    return found


def _bare(text: str) -> str:
    unaccented = re.sub("(?<=[a-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", folded(text)))
    return re.sub(r"(?<=[^\W\d_])[-_.' ]+(?=[^\W\d_])", "", unaccented)


def _substituted(text: str, level: str) -> list[tuple[str, str]]:
    """The characters in which a text differs, each with the level's. One digit for another makes another number."""
    pairs = [pair for pair in zip(text, level, strict=True) if pair[0] != pair[1]] if len(text) == len(level) else []
    return [] if any("".join(pair).isdigit() for pair in pairs) else pairs
