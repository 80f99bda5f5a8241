"""Listing what a result store holds, and dropping what is damaged or out of use."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby
from pathlib import Path

from causalcheck.engine.store import Store

DAMAGED = "checksum IS NOT checksum(key, value)"


@dataclass(frozen=True)
class Holding:
    label: str
    entries: int
    size: int
    used: date | None
    """None for what is never pruned."""
    damaged: int = 0


def holdings(store: Store) -> list[Holding]:
    with store.connect() as database:
        rows = database.execute(
            f"SELECT label, count(*), sum(length(value)), used, sum({DAMAGED}) FROM results "
            "LEFT JOIN shelves ON shelf = name GROUP BY shelf ORDER BY used DESC"
        ).fetchall()
    found = [
        Holding(label or "features and hashes", count, size, used and date.fromisoformat(used), bad)
        for label, count, size, used, bad in rows
    ]
    for parent, folders in _dictionaries(store).items():
        size = sum(p.stat().st_size for each in folders for p in each.rglob("*") if p.is_file())
        found.append(Holding(f"dictionaries/{parent.name}", len(folders), size, _used(parent)))
    return found


def prune(store: Store, unused_days: int | None) -> int:
    """Drops damaged values and, given a number of days, what is out of use. Counts the entries."""
    oldest = date.min if unused_days is None else date.today() - timedelta(unused_days)
    dictionaries = _dictionaries(store)  # before their seals can go
    with store.connect() as database:
        # A shelf's own row stays: a run in progress may still be adding to it.
        dropped = database.execute(
            f"DELETE FROM results WHERE {DAMAGED} OR "
            "shelf IN (SELECT name FROM shelves WHERE used < ?)",
            [oldest.isoformat()],
        ).rowcount
    for parent, folders in dictionaries.items():
        if _used(parent) < oldest:
            dropped += len(folders)
            for folder in folders:
                shutil.rmtree(folder)
            with suppress(OSError):  # it holds something of the user's too
                parent.rmdir()
    if dropped:
        with store.connect() as database:
            database.execute("VACUUM")
    return dropped


def _dictionaries(store: Store) -> dict[Path, list[Path]]:
    """Those that were trained together share a parent."""
    return {
        parent: list(each) for parent, each in groupby(store.dictionaries(), lambda f: f.parent)
    }


def _used(folder: Path) -> date:
    return date.fromtimestamp(folder.stat().st_mtime)
