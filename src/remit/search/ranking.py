"""Order tools for a request, by words and, where there are embeddings, by meaning."""

from collections.abc import Sequence
from math import exp
from typing import TYPE_CHECKING

from remit.search.bm25 import Bm25
from remit.search.document import Document
from remit.search.words import clause_terms

if TYPE_CHECKING:
    from remit.search.vectors import Vectors

_MAX_REQUEST_CHARACTERS = 4000
# What a BM25 point is worth beside a cosine. Scores are added as they are: stretching each
# list to the same range would make a stray shared word look like a perfect match.
_WORDS_IN_REQUEST = 0.015
# Only the whole request is embedded, so words alone tell its clauses apart.
_WORDS_IN_CLAUSE = 0.03
_TEMPERATURE = 0.08
_CANDIDATES = 100


class Ranking:
    def __init__(self, names: Sequence[str], documents: Sequence[Document]) -> None:
        self._names = names
        self._known = set(names)
        self._words = Bm25(documents)

    def best(self, request: str, limit: int, vectors: Vectors | None) -> list[str]:
        """Return distinct names, best first. A request that is a tool's name finds that first."""
        exact = [request.strip()] if request.strip() in self._known else []
        repeats = len(self._names) - len(self._known)
        ranked = (
            self._names[position] for position in self._order(request, limit + repeats, vectors)
        )
        return list(dict.fromkeys([*exact, *ranked]))[:limit]

    def _order(self, request: str, wanted: int, vectors: Vectors | None) -> list[int]:
        """Return positions, best first.

        The request and each of its clauses share out one vote among their best tools, so that
        each step of a long task brings a tool, and a vague clause moves little.
        """
        request = request[:_MAX_REQUEST_CHARACTERS]
        clauses = clause_terms(request)
        if not clauses:
            return []
        whole = [term for clause in clauses for term in clause]
        parts = [whole, *clauses] if len(clauses) > 1 else [whole]
        depth = max(wanted, _CANDIDATES)
        cosines = vectors.cosines(request) if vectors else None
        votes: dict[int, float] = {}
        for number, scores in enumerate(self._words.scores(parts)):
            weight = _WORDS_IN_CLAUSE if number else _WORDS_IN_REQUEST
            if cosines:
                best = cosines.best_with(scores, weight, depth)
            else:
                positions = sorted(scores, key=scores.__getitem__, reverse=True)[:depth]
                best = [(position, weight * scores[position]) for position in positions]
            shares = [exp((score - best[0][1]) / _TEMPERATURE) for _, score in best]
            total = sum(shares)
            for (position, _), share in zip(best, shares, strict=True):
                votes[position] = votes.get(position, 0.0) + share / total
        return sorted(votes, key=votes.__getitem__, reverse=True)
