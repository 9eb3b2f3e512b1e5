"""Finds the prompt command for a request: BM25 for each query, and reciprocal rank fusion across them."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.prompts.registry import PromptCommand

# The same values as in Climpt, so that both give the same ranking.
K1 = 1.2
B = 0.75
FUSION_OFFSET = 60
MAX_QUERY = 20_000
MIN_SCORE_RATIO = 1.15  # of a good match to the second best
MIN_COVERAGE = 0.65  # the share of a request's words that a good match has

_KANJI, _KATAKANA, _HIRAGANA, _HANGUL = "\u3400-\u9fff々", "\u30a1-\u30faー", "\u3041-\u309f", "\uac00-\ud7af"
_CJK_RUN = re.compile(f"[{_KANJI}]+|[{_KATAKANA}]+|[{_HIRAGANA}]+|[{_HANGUL}]+")
_PUNCTUATION = ".,:;!?\"'`()[]{}<>*、。・「」『』【】"
_STOP_WORD = re.compile(
    f"[{_HIRAGANA}]+|a|about|all|an|and|are|as|at|be|by|can|do|for|from|i|in|into|is|it|its|me|my|of|on|or|our"
    "|please|should|so|some|that|the|these|this|to|want|we|what|which|with|you|your"
)


class SearchHit(NamedTuple):
    command: PromptCommand
    score: float  # BM25 for one query; the fused score for several
    ranks: list[int]  # under each query, from 1
    matches: bool  # whether it has any word of any query


def rank(commands: Sequence[PromptCommand], queries: Sequence[str]) -> list[SearchHit]:
    """Every command, the best first. Commands with equal scores keep their order."""
    documents = [_terms(_words(f"{command.name} {command.description}")) for command in commands]
    scores_by_query = [_bm25(documents, _terms(_keywords(query))) for query in queries if query.strip()]
    hits = []
    for command, *places in zip(commands, *map(_ranks_and_scores, scores_by_query), strict=True):
        ranks = [place for place, _ in places]
        scores = [score for _, score in places]
        score = scores[0] if len(scores) == 1 else sum(1 / (FUSION_OFFSET + place) for place in ranks)
        hits.append(SearchHit(command, score, ranks, any(scores)))
    return sorted(hits, key=lambda hit: -hit.score)


def search(commands: Sequence[PromptCommand], queries: Sequence[str], limit: int = 3) -> list[SearchHit]:
    """The best of the commands that match the request at all."""
    return [hit for hit in rank(commands, queries) if hit.matches][:limit]


def good_match(commands: Sequence[PromptCommand], request: str) -> PromptCommand | None:
    """The command to run without asking.

    It scores clearly best, and the request names its action and subject, or uses mostly its words.
    """
    hits = search(commands, [request], limit=2)
    if not hits or any(hits[0].score < MIN_SCORE_RATIO * second.score for second in hits[1:]):
        return None
    command = hits[0].command
    wanted = {part for word in _keywords(request) for part in re.split("[-_]", word) if part}
    with_singulars = wanted | {word.removesuffix("s") for word in wanted}
    names = (command.c2, f"{command.c1} {command.c3}")
    is_named = all(_count_found(with_singulars, name) for name in names)
    is_covered = _count_found(wanted, f"{command.name} {command.description}") >= MIN_COVERAGE * len(wanted)
    return command if is_named or is_covered else None


def named_in(request: str, names: Sequence[str]) -> list[str]:
    """Those of `names` that the request has every word of, so `git-dirty` is found in "git is dirty"."""
    words = {part for word in _words(request) for part in re.split("[-_]", word)}
    return [name for name in names if words.issuperset(_words(re.sub("[-_]", " ", name)))]


def _count_found(words: set[str], text: str) -> int:
    """How many of the words are in the text. A word counts if more than half of its terms are there."""
    known = set(_terms(_words(text)))
    count = 0
    for word in words:
        terms = set(_terms([word]))
        if len(terms & known) > len(terms) / 2:
            count += 1
    return count


def _words(text: str) -> list[str]:
    """Split text into words. Japanese has no spaces, so a word also ends where the script changes."""
    if not text.isascii():
        text = _CJK_RUN.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))
    return [bare for word in text.lower().split() if (bare := word.strip(_PUNCTUATION))]


def _keywords(query: str) -> list[str]:
    """The words without stop words. Among a few commands, `the` would be rare enough to score high."""
    if len(query) > MAX_QUERY:
        raise TeamError(f"The query is over {MAX_QUERY:,} characters. Say it in a few words.")
    words = _words(query)
    return [word for word in words if not _STOP_WORD.fullmatch(word)] or words


def _terms(words: list[str]) -> list[str]:
    """Each word and its hyphenated parts. Japanese compounds are taken two characters at a time."""
    terms = []
    for word in words:
        if not word.isascii() and _CJK_RUN.match(word):
            terms += [word[start : start + 2] for start in range(max(1, len(word) - 1))]
            continue
        terms.append(word)
        if not word.isalnum():
            terms += [
                part for separator in "-_" if separator in word for part in word.split(separator) if part
            ]
    return terms


def _bm25(documents: list[list[str]], query: list[str]) -> list[float]:
    scores = [0.0] * len(documents)
    average = sum(map(len, documents)) / max(1, len(documents))
    known = set[str]().union(*documents)
    for term in filter(known.__contains__, query):
        containing = [(index, terms) for index, terms in enumerate(documents) if term in terms]
        idf = math.log(1 + (len(documents) - len(containing) + 0.5) / (len(containing) + 0.5))
        for index, terms in containing:
            count = terms.count(term)
            scores[index] += idf * count * (K1 + 1) / (count + K1 * (1 - B + B * len(terms) / average))
    return scores


def _ranks_and_scores(scores: list[float]) -> list[tuple[int, float]]:
    order = sorted(range(len(scores)), key=lambda index: -scores[index])
    place_of = {index: place for place, index in enumerate(order, 1)}
    return [(place_of[index], score) for index, score in enumerate(scores)]
