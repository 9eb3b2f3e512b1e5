"""Finds the prompt command for a wish: BM25 for each query, and rank fusion across queries."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.prompts.command import Command

# As in Climpt, so that both rank alike.
K1, B, FUSION_OFFSET = 1.2, 0.75, 60
MAX_QUERY = 20_000
CLEAR_LEAD = 1.15  # how far ahead of the second a good match is
COVERAGE = 0.65

_KANJI, _KATAKANA, _HIRAGANA, _HANGUL = "\u3400-\u9fff々", "\u30a1-\u30faー", "\u3041-\u309f", "\uac00-\ud7af"
_UNSPACED = re.compile(f"[{_KANJI}]+|[{_KATAKANA}]+|[{_HIRAGANA}]+|[{_HANGUL}]+")
_PUNCTUATION = ".,:;!?\"'`()[]{}<>*、。・「」『』【】"
_FILLER = re.compile(
    f"[{_HIRAGANA}]+|a|about|all|an|and|are|as|at|be|by|can|do|for|from|i|in|into|is|it|its|me|my|of|on|or|our"
    "|please|should|so|some|that|the|these|this|to|want|we|what|which|with|you|your"
)


class Hit(NamedTuple):
    command: Command
    score: float  # BM25 for one query; the fused score for several
    ranks: list[int]  # under each query, from 1
    matches: bool  # whether it has any word of any query


def rank(commands: Sequence[Command], queries: Sequence[str]) -> list[Hit]:
    """Every command, the best first. Equals keep their order."""
    documents = [_terms(_words(f"{command.name} {command.description}")) for command in commands]
    columns = [_bm25(documents, _terms(_keywords(query))) for query in queries if query.strip()]
    hits = []
    for command, *places in zip(commands, *map(_places, columns), strict=True):
        ranks, scores = [place for place, _ in places], [score for _, score in places]
        score = scores[0] if len(scores) == 1 else sum(1 / (FUSION_OFFSET + place) for place in ranks)
        hits.append(Hit(command, score, ranks, any(scores)))
    return sorted(hits, key=lambda hit: -hit.score)


def search(commands: Sequence[Command], queries: Sequence[str], limit: int = 3) -> list[Hit]:
    """The best of those that match at all."""
    return [hit for hit in rank(commands, queries) if hit.matches][:limit]


def good_match(commands: Sequence[Command], wish: str) -> Command | None:
    """The command to run without asking.

    It is clearly the first, and the wish names its action and subject, or is mostly made of its words.
    """
    hits = search(commands, [wish], limit=2)
    if not hits or any(hits[0].score < CLEAR_LEAD * second.score for second in hits[1:]):
        return None
    command = hits[0].command
    wanted = {part for word in _keywords(wish) for part in re.split("[-_]", word) if part}
    either_number = wanted | {word.removesuffix("s") for word in wanted}
    names = (command.c2, f"{command.c1} {command.c3}")
    is_named = all(_count_found(either_number, name) for name in names)
    is_covered = _count_found(wanted, f"{command.name} {command.description}") >= COVERAGE * len(wanted)
    return command if is_named or is_covered else None


def named_in(wish: str, names: Sequence[str]) -> list[str]:
    """Those of `names` that the wish has every word of, so `git-dirty` is found in "git is dirty"."""
    words = {part for word in _words(wish) for part in re.split("[-_]", word)}
    return [name for name in names if words.issuperset(_words(re.sub("[-_]", " ", name)))]


def _count_found(words: set[str], text: str) -> int:
    known = set(_terms(_words(text)))
    return sum(2 * len(known.intersection(terms)) > len(terms) for terms in (set(_terms([w])) for w in words))


def _words(text: str) -> list[str]:
    """Japanese has no spaces, so a word also ends where the script changes."""
    if not text.isascii():
        text = _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))
    return [bare for word in text.lower().split() if (bare := word.strip(_PUNCTUATION))]


def _keywords(query: str) -> list[str]:
    """Among a few commands, `the` is rare enough to look like a telling word."""
    if len(query) > MAX_QUERY:
        raise TeamError(f"The query is over {MAX_QUERY:,} characters. Say it in a few words.")
    words = _words(query)
    return [word for word in words if not _FILLER.fullmatch(word)] or words


def _terms(words: list[str]) -> list[str]:
    """Each word and its hyphenated parts. Japanese compounds are taken two characters at a time."""
    terms = []
    for word in words:
        if not word.isascii() and _UNSPACED.match(word):
            terms += [word[start : start + 2] for start in range(max(1, len(word) - 1))]
            continue
        terms.append(word)
        if not word.isalnum():
            terms += [part for joint in "-_" if joint in word for part in word.split(joint) if part]
    return terms


def _bm25(documents: list[list[str]], query: list[str]) -> list[float]:
    scores = [0.0] * len(documents)
    average = sum(map(len, documents)) / max(1, len(documents))
    known = set[str]().union(*documents)
    for term in filter(known.__contains__, query):
        holders = [(index, terms) for index, terms in enumerate(documents) if term in terms]
        rarity = math.log(1 + (len(documents) - len(holders) + 0.5) / (len(holders) + 0.5))
        for index, terms in holders:
            count = terms.count(term)
            scores[index] += rarity * count * (K1 + 1) / (count + K1 * (1 - B + B * len(terms) / average))
    return scores


def _places(scores: list[float]) -> list[tuple[int, float]]:
    order = sorted(range(len(scores)), key=lambda index: -scores[index])
    place_of = {index: place for place, index in enumerate(order, 1)}
    return [(place_of[index], score) for index, score in enumerate(scores)]
