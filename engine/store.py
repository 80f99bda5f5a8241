"""The result store: values in SQLite, under keys that hash everything they depend on."""

import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from causalcheck.engine.digest import digest, file_digest
from causalcheck.engine.errors import CausalcheckError

FORMAT = 1


class Store:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or user_cache_path("causalcheck")
        self._file = self.folder / "results.sqlite"
        with self._connect() as database:
            (found,) = database.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise CausalcheckError(
                    f"The result store {self._file} has format {found}, and this release reads "
                    f"format {FORMAT}. Upgrade causalcheck, or use another --claims-cache."
                )
            if found == 0:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value BLOB NOT NULL)"
                )
                database.execute(f"PRAGMA user_version = {FORMAT}")

    def get(self, keys: Iterable[str]) -> dict[str, bytes]:
        """The values of those keys that are stored."""
        query = "SELECT key, value FROM results WHERE key = ?"
        with self._connect() as database:
            database.execute("BEGIN")  # one lock for all the reads
            return dict(row for key in set(keys) for row in database.execute(query, (key,)))

    def put(self, values: Mapping[str, bytes]) -> None:
        with self._connect() as database:
            database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?)", values.items())

    def file_digest(self, path: Path) -> str:
        """A file's hash, which is read again only if the file has been touched."""
        stat = path.stat()
        state = stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns
        key = digest("file", os.fspath(path.resolve()), state)
        if stored := self.get([key]):
            return stored[key].decode()
        computed = file_digest(path)
        self.put({key: computed.encode()})
        return computed

    def dictionary(self, key: str, name: str, train: Callable[[Path], None]) -> Path:
        """The folder of a trained dictionary. If there is none yet, `train` saves one."""
        folder = self.folder / "dictionaries" / key[:16] / name
        with self.exclusive([key]):
            if not folder.exists():
                folder.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                    train(Path(scratch, name))
                    Path(scratch, name).rename(folder)  # so that half of one is never found
        return folder

    @contextmanager
    def exclusive(self, names: Iterable[str]) -> Iterator[None]:
        """Holds a lock on each piece of work, so that no other process does it too."""
        with ExitStack() as stack:
            for name in sorted(set(names)):  # one order for everyone, so no deadlock
                stack.enter_context(FileLock(self.folder / "locks" / name))
            yield

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._file, timeout=120)) as database, database:
                yield database
        except (sqlite3.Error, OSError) as error:
            raise CausalcheckError(
                f"The result store {self._file} cannot be used: {error}. Check its disk, move it "
                "aside if it is damaged, or use another --claims-cache."
            ) from error
