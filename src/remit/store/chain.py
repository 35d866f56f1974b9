"""The audit record's hash chain: how rows join it, leave it, and are checked."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from operator import attrgetter
from typing import Any

import msgspec

from remit.core.audit import AuditRecord, Verification
from remit.core.store import StoreError
from remit.core.tool import to_json
from remit.store.database import Connection, Dialect
from remit.store.encoding import pack

# The fields of text, in the order in which they are hashed.
TEXTS = (
    *("user", "session_id", "kind", "front", "profile", "tool", "decision", "rule", "source"),
    *("approver", "call_id", "parent_id", "workspace", "reference"),
)
COLUMNS = f"number, time, owner, {', '.join(TEXTS[1:])}, digest, salt, arguments, hash"
_INSERT = f"INSERT INTO remit_audit ({COLUMNS}) VALUES ({', '.join('?' * (len(TEXTS) + 6))})"
_HEAD = {
    "sqlite": "SELECT number, hash FROM remit_audit_head",
    "postgres": "SELECT number, hash FROM remit_audit_head FOR UPDATE",
}
_SNAPSHOT = {"sqlite": "BEGIN", "postgres": "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"}
_PAGE = 5000
_texts = attrgetter(*TEXTS)
_encode = msgspec.json.Encoder().encode

# A row that lacks its number and its hash.
type Unchained = tuple[Any, ...]


def unchained(record: AuditRecord) -> Unchained:
    arguments, salt = to_json(record.arguments).decode(), os.urandom(12).hex()
    texts = _texts(record)
    # A call waits for this, and hardly any text needs packing.
    if not "".join(texts).isprintable():
        texts = tuple(map(pack, texts))
    return float(record.time), *texts, _digest(salt, arguments), salt, arguments


def _digest(salt: str, arguments: str) -> str:
    return sha256((salt + arguments).encode()).hexdigest()


def _link(previous: str, fields: Sequence[Any]) -> str:
    return sha256(previous.encode() + _encode(fields)).hexdigest()


def lock_head(connection: Connection, dialect: Dialect) -> tuple[int, str]:
    """Return the last record's number and hash. Other writers wait until the transaction ends."""
    for number, last in connection.execute(_HEAD[dialect]).fetchall():
        return number, last
    raise StoreError("The audit record's head is missing. See `remit audit verify`.")


def append(connection: Connection, head: tuple[int, str], rows: Iterable[Unchained]) -> None:
    number, last = head
    chained = []
    for row in rows:
        number += 1
        last = _link(last, (number, *row[:-2]))
        chained.append((number, *row, last))
    connection.executemany(_INSERT, chained)
    # Without the head, the last records could be removed and leave no trace.
    connection.execute("UPDATE remit_audit_head SET number = ?, hash = ?", (number, last))


def expire_some(connection: Connection, dialect: Dialect, before: float) -> bool:
    """Delete a batch of the oldest records, and note where the chain now starts."""
    with connection.transaction():
        head = lock_head(connection, dialect)
        sql = "SELECT number, time, hash FROM remit_audit ORDER BY number LIMIT ?"
        start = None
        for number, written, link in connection.execute(sql, (_PAGE,)).fetchall():
            if written >= before:
                break
            start = {"through": number, "hash": link, "before": before}
        if start is None:
            return False
        note = AuditRecord(time=max(time.time(), before), kind="expiry", arguments=start)
        append(connection, head, [unchained(note)])
        connection.execute("DELETE FROM remit_audit WHERE number <= ?", (start["through"],))
    return True


class _Start(msgspec.Struct):
    through: int = 0
    hash: str = ""


def _start(connection: Connection) -> _Start:
    """The last record that expired. The note that names it is checked like any other record."""
    if connection.execute("SELECT 1 FROM remit_audit WHERE number = 1").fetchall():
        return _Start()
    sql = "SELECT arguments FROM remit_audit WHERE kind = 'expiry' ORDER BY number DESC LIMIT 1"
    try:
        return msgspec.json.decode(connection.execute(sql).fetchall()[0][0], type=_Start)
    except IndexError, TypeError, msgspec.DecodeError:
        return _Start()


def _rows(connection: Connection) -> Iterator[Any]:
    sql = f"SELECT {COLUMNS} FROM remit_audit WHERE number >= ? ORDER BY number LIMIT {_PAGE}"
    rows = connection.execute(sql, (-(2**63),)).fetchall()
    while rows:
        yield from rows
        rows = connection.execute(sql, (rows[-1][0],)).fetchall()[1:]


def verify(connection: Connection, dialect: Dialect, noted: tuple[int, str] | None) -> Verification:
    # Writers go on meanwhile, and must not look like faults.
    connection.execute(_SNAPSHOT[dialect])
    try:
        return _verify(connection, noted)
    finally:
        connection.execute("ROLLBACK")


def _verify(connection: Connection, noted: tuple[int, str] | None) -> Verification:
    start = _start(connection)
    number, last, erased = start.through, start.hash, 0
    noted_number, noted_hash = noted or (0, "")
    found = last if noted_number == number else ""
    # By session, the first record with no arguments that no deletion has yet accounted for.
    unexplained: dict[tuple[str, str], int] = {}

    def result(problem: str) -> Verification:
        count = number - start.through
        return Verification(problem, count, erased, start.through, f"{number}:{last}")

    for row in _rows(connection):
        if row[0] > number + 1:
            return result(_missing(number + 1, row[0] - 1))
        digest, salt, arguments, link = row[-4:]
        if link != _link(last, row[:-3]):
            return result(f"Record {row[0]} was changed, moved or added.")
        if arguments is None and salt is None:
            erased += 1
            unexplained.setdefault(row[2:4], row[0])
        elif not (type(salt) is type(arguments) is str and digest == _digest(salt, arguments)):
            return result(f"The arguments of record {row[0]} were changed.")
        if row[4] == "deletion":
            unexplained.pop(row[2:4], None)
        number, last = row[0], link
        if number == noted_number:
            found = link
    heads = connection.execute(_HEAD["sqlite"]).fetchall()
    if heads != [(number, last)]:
        if heads and isinstance(heads[0][0], int) and heads[0][0] > number:
            return result(_missing(number + 1, heads[0][0]))
        return result(f"The head does not name record {number}, which is the last.")
    if unexplained:
        first = min(unexplained.values())
        return result(f"The arguments of record {first} are gone, and its session was not deleted.")
    if noted and noted_number < start.through:
        return result(f"Record {noted_number} has expired, so its hash proves nothing.")
    if found != noted_hash:
        return result(f"The chain does not hold record {noted_number} with the hash you gave.")
    return result("")


def _missing(first: int, last: int) -> str:
    if first == last:
        return f"Record {first} is missing."
    return f"Records {first} to {last} are missing."
