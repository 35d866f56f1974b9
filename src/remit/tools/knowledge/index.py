"""A search index of documents. It is a cache: files that changed are read again at each search."""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from remit.core.errors import ToolError
from remit.core.words import fts5_query, terms
from remit.tools.files.fileio import Entry
from remit.tools.knowledge.folders import ReadableFolder

PASSAGE = 1200
INDEX_SECONDS = 60.0
_BATCH_BYTES = 4 << 20
# Raise this when the tables, the passages or the terms change.
_FORMAT = 1
_SCHEMA = """
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS documents (path BLOB PRIMARY KEY, version TEXT);
    CREATE TABLE IF NOT EXISTS passages (
        number INTEGER PRIMARY KEY, path BLOB, start INTEGER, text TEXT);
    CREATE INDEX IF NOT EXISTS passages_by_path ON passages (path);
    CREATE VIRTUAL TABLE IF NOT EXISTS passage_terms USING fts5(terms, tokenize = ascii);
"""


class Document(NamedTuple):
    source: ReadableFolder
    name: str
    file: Entry


class Hit(NamedTuple):
    document: str
    offset: int
    text: str


def passages(text: str) -> Iterator[tuple[int, str]]:
    """Cut a text into pieces, each with its offset, at the strongest break in reach."""
    start = 0
    while start < len(text):
        end = start + PASSAGE
        if end < len(text):
            marks = ("\n#", "\n\n", "\n", " ")
            breaks = (text.rfind(mark, start + PASSAGE // 4, end) for mark in marks)
            end = next((at + 1 for at in breaks if at >= 0), end)
        yield start, text[start:end]
        start = end


@contextmanager
def open_index(folder: Path, roots: list[Path]) -> Iterator[Index]:
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    name = blake2b(b"\0".join(map(os.fsencode, sorted(roots))), digest_size=12).hexdigest()
    path = folder / f"{name}-{_FORMAT}.db"
    try:
        with closing(sqlite3.connect(path, timeout=INDEX_SECONDS, isolation_level=None)) as db:
            db.executescript(_SCHEMA)
            yield Index(db)
    except sqlite3.Error as error:
        raise ToolError(
            f"Cannot use the search index {path}: {error}. It is safe to delete."
        ) from None


class Index:
    """Profiles share an index, so a search sees only the documents given to `update`."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        # The paths whose passages are up to date, and the documents' names.
        self._current: dict[bytes, str] = {}
        self.problems: dict[str, str] = {}

    def update(self, documents: Mapping[str, Document]) -> int:
        """Read what is new or changed. Return how many documents there was no time for."""
        known = dict(self._db.execute("SELECT path, version FROM documents"))
        changed = []
        for name, document in documents.items():
            path = os.fsencode(document.file.path)
            if known.pop(path, "") == _version(document):
                self._current[path] = name
            else:
                changed.append(name)
        if gone := [path for path in known if not os.path.lexists(path)]:
            with self._writing():
                for path in gone:
                    self._remove(path)
        deadline = time.monotonic() + INDEX_SECONDS
        while changed and time.monotonic() < deadline:
            # Read first and write in batches, so that another search waits only briefly.
            batch, size = {}, 0
            while changed and size < _BATCH_BYTES and time.monotonic() < deadline:
                name = changed.pop()
                try:
                    batch[name] = documents[name].source.text(documents[name].name)
                    size += documents[name].file.size
                except (ToolError, OSError) as error:
                    self.problems[name] = str(error)
            if batch:
                with self._writing():
                    for name, text in batch.items():
                        self._add(name, documents[name], text)
        return len(changed)

    def search(self, wanted: list[str], limit: int) -> list[Hit]:
        hits: list[Hit] = []
        ranked = "SELECT rowid FROM passage_terms WHERE terms MATCH ? ORDER BY rank"
        with closing(self._db.execute(ranked, (fts5_query(wanted),))) as numbers:
            for number in numbers:
                sql = "SELECT path, start, text FROM passages WHERE number = ?"
                path, start, text = self._db.execute(sql, number).fetchone()
                if path in self._current:
                    hits.append(Hit(self._current[path], start, text))
                if len(hits) == limit:
                    break
        return hits

    def _writing(self) -> sqlite3.Connection:
        self._db.execute("BEGIN IMMEDIATE")
        return self._db

    def _remove(self, path: bytes) -> None:
        old = self._db.execute("DELETE FROM passages WHERE path = ? RETURNING number", (path,))
        self._db.executemany("DELETE FROM passage_terms WHERE rowid = ?", old.fetchall())
        self._db.execute("DELETE FROM documents WHERE path = ?", (path,))

    def _add(self, name: str, document: Document, text: str) -> None:
        path, execute = os.fsencode(document.file.path), self._db.execute
        self._remove(path)
        title = terms(document.name.rpartition(".")[0] or document.name)
        # A PDF can yield lone surrogates, which SQLite refuses.
        for start, piece in passages(text.encode(errors="replace").decode()):
            row = execute("INSERT INTO passages VALUES (NULL, ?, ?, ?)", (path, start, piece))
            words = " ".join(title + terms(piece))
            execute(
                "INSERT INTO passage_terms (rowid, terms) VALUES (?, ?)", (row.lastrowid, words)
            )
        execute("INSERT INTO documents VALUES (?, ?)", (path, _version(document)))
        self._current[path] = name


def _version(document: Document) -> str:
    return f"{document.file.size} {document.file.modified_ns}"
