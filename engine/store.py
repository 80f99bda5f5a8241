"""The result store: values in SQLite, under keys that hash everything they depend on."""

import json
import os
import re
import sqlite3
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from copy import copy
from datetime import date
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Self

from filelock import FileLock
from platformdirs import user_cache_path

from causalcheck.engine.digest import digest, file_digest
from causalcheck.engine.errors import CausalcheckError

FILE = "results.sqlite"
GENERAL = "general"
"""The shelf of feature vectors and file hashes."""
MIGRATIONS = [
    ["CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value BLOB NOT NULL)"],
    [
        "ALTER TABLE results ADD COLUMN checksum INTEGER",
        "ALTER TABLE results ADD COLUMN shelf TEXT NOT NULL DEFAULT 'format 1'",
        "UPDATE results SET checksum = checksum(key, value)",
        "CREATE TABLE shelves (name TEXT PRIMARY KEY, label TEXT NOT NULL, used TEXT NOT NULL)",
        "INSERT INTO shelves SELECT 'format 1', 'results stored in format 1', date() "
        "FROM results LIMIT 1",
    ],
]
"""The statements that lead from each format to the next. A new store is format 0."""
FORMAT = len(MIGRATIONS)
TRAINED = re.compile(r"[0-9a-f]{16}/(layer_\d+|transcoders)")
AMONG_KEYS = "FROM results WHERE key IN (SELECT value FROM json_each(?))"


def default_folder() -> Path:
    return user_cache_path("causalcheck")


class Store:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or default_folder()
        self.file, self._shelf = self.folder / FILE, GENERAL
        with self.connect() as database:
            database.execute("BEGIN")  # so that the format and the tables are those of one moment
            found = self._format(database)
            database.commit()
            if found < FORMAT:
                database.execute("BEGIN IMMEDIATE")  # another process may be migrating it too
                for statements in MIGRATIONS[self._format(database) :]:
                    for statement in statements:
                        database.execute(statement)
                database.execute(f"PRAGMA user_version = {FORMAT}")

    def shelf(self, name: str, label: str) -> Self:
        """The same store, for results that go out of use together and so are pruned together."""
        shelved, row = copy(self), (name[:16], label, date.today().isoformat())
        shelved._shelf = row[0]
        with self.connect() as database:
            if row not in database.execute("SELECT * FROM shelves").fetchall():
                database.execute("INSERT OR REPLACE INTO shelves VALUES (?, ?, ?)", row)
        return shelved

    def get(self, keys: Iterable[str]) -> dict[str, bytes]:
        """The values of those keys that are stored."""
        with self.connect() as database:
            query = f"SELECT key, value, checksum {AMONG_KEYS}"
            rows = database.execute(query, [json.dumps(list(keys))]).fetchall()
        if any(checksum(key, value) != recorded for key, value, recorded in rows):
            raise CausalcheckError(
                f"The result store {self.file} is damaged: a value has changed since it was "
                "stored. Run `causalcheck store prune` on it, which drops such values."
            )
        return {key: value for key, value, _ in rows}

    def lacking(self, keys: Iterable[str]) -> set[str]:
        """Those that are not stored. No value is read."""
        wanted = set(keys)
        with self.connect() as database:
            found = database.execute(f"SELECT key {AMONG_KEYS}", [json.dumps(list(wanted))])
            return wanted.difference(key for (key,) in found)

    def put(self, values: Mapping[str, bytes]) -> None:
        rows = ((key, value, checksum(key, value), self._shelf) for key, value in values.items())
        with self.connect() as database:
            database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?)", rows)

    def fill[T](
        self,
        work: Mapping[str, T],
        compute: Callable[[dict[str, T]], Iterable[Mapping[str, bytes]]],
        lock: str,
    ) -> dict[str, bytes]:
        """Every key's value. `compute` gets the work that is lacking, and yields parts to save."""
        if len(stored := self.get(work)) < len(work):
            with self.exclusive([lock]):
                stored = self.get(work)
                missing = {key: each for key, each in work.items() if key not in stored}
                for part in compute(missing) if missing else ():
                    self.put(part)
                    stored |= part
        return stored

    def once(self, key: str, compute: Callable[[], bytes]) -> bytes:
        return self.fill({key: None}, lambda _: [{key: compute()}], lock=key)[key]

    def file_digest(self, path: Path) -> str:
        """A file's hash, which is read again only if the file has been touched."""
        stat = path.stat()
        state = stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns
        key = digest("file", os.fspath(path.resolve()), state)
        return self.once(key, lambda: file_digest(path).encode()).decode()

    def dictionary(self, key: str, name: str, train: Callable[[Path], None]) -> Path:
        """The folder of a trained dictionary. If there is none yet, `train` saves one."""
        folder, seal = self.folder / "dictionaries" / key[:16] / name, digest("seal", key, name)
        with self.exclusive([key]), self._errors():
            if not folder.exists():
                folder.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                    train(Path(scratch, name))
                    self.put({seal: _contents(Path(scratch, name))})
                    Path(scratch, name).rename(folder)  # so that half of one is never found
            os.utime(folder.parent)  # its last use, for pruning
            contents = _contents(folder)
        if self.once(seal, lambda: contents) != contents:
            raise CausalcheckError(
                f"The trained dictionary {folder} is damaged: its files have changed since they "
                "were saved. Delete that folder, and it will be trained again."
            )
        return folder

    def dictionaries(self) -> list[Path]:
        """Those that it trained: each is where it saves one, and holds just what it sealed."""
        with self.connect() as database:
            query = (
                "SELECT value FROM results WHERE shelf IN (?, 'format 1') AND length(value) = 64"
            )
            seals = {value for (value,) in database.execute(query, [GENERAL])}
        return [
            folder
            for folder in sorted(self.folder.glob("dictionaries/*/*/"))
            if TRAINED.fullmatch(f"{folder.parent.name}/{folder.name}")
            and not folder.is_symlink()
            and _contents(folder) in seals
        ]

    @contextmanager
    def exclusive(self, names: Iterable[str]) -> Iterator[None]:
        """Holds a lock on each piece of work, so that no other process does it too."""
        with ExitStack() as stack:
            with self._errors():
                for name in sorted(set(names)):  # one order for everyone, so no deadlock
                    stack.enter_context(FileLock(self.folder / "locks" / name, is_singleton=True))
            yield

    @contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        with self._errors():
            self.folder.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.file, timeout=120)) as database, database:
                database.create_function("checksum", 2, checksum)
                yield database

    def _format(self, database: sqlite3.Connection) -> int:
        (found,) = database.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise CausalcheckError(
                f"The result store {self.file} has format {found}, and this release reads "
                f"format {FORMAT}. Upgrade causalcheck, or use another --claims-cache."
            )
        if (columns := _columns(database)) != _columns_of_format(found):
            raise CausalcheckError(
                f"{self.file} is not a result store of causalcheck (its tables are "
                f"{', '.join(dict(columns)) or 'none'}). Move it, or use another --claims-cache."
            )
        return int(found)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise CausalcheckError(
                f"The result store {self.file} cannot be used: {error}. Check its disk, move it "
                "aside if it is damaged, or use another --claims-cache."
            ) from error


def checksum(key: str, value: object) -> int:
    """Damage can change a value's type too."""
    return zlib.crc32(value, zlib.crc32(key.encode())) if isinstance(value, bytes) else -1


def _columns(database: sqlite3.Connection) -> list[tuple[str, str]]:
    query = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c ORDER BY 1, 2"
    return database.execute(query).fetchall()


@cache
def _columns_of_format(number: int) -> list[tuple[str, str]]:
    """With its format's number, they are the mark by which a store is known."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.create_function("checksum", 2, checksum)
        for statement in chain(*MIGRATIONS[:number]):
            database.execute(statement)
        return _columns(database)


def _contents(folder: Path) -> bytes:
    files = (path for path in folder.rglob("*") if path.is_file())
    return digest({f.relative_to(folder).as_posix(): file_digest(f) for f in files}).encode()
