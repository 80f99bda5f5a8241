"""Listing what a result store holds, and dropping what is damaged or out of use."""

import shutil
from dataclasses import dataclass
from datetime import date, timedelta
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
    for folder in _dictionaries(store):
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        count = len(list(folder.iterdir()))
        found.append(Holding(f"dictionaries/{folder.name}", count, size, _used(folder)))
    return found


def prune(store: Store, unused_days: int | None) -> int:
    """Drops damaged values and, given a number of days, what is out of use. Counts the entries."""
    oldest = date.min if unused_days is None else date.today() - timedelta(unused_days)
    with store.connect() as database:
        # A shelf's own row stays: a run in progress may still be adding to it.
        dropped = database.execute(
            f"DELETE FROM results WHERE {DAMAGED} OR "
            "shelf IN (SELECT name FROM shelves WHERE used < ?)",
            [oldest.isoformat()],
        ).rowcount
    for folder in _dictionaries(store):
        if _used(folder) < oldest:
            dropped += len(list(folder.iterdir()))
            shutil.rmtree(folder)
    if dropped:
        with store.connect() as database:
            database.execute("VACUUM")
    return dropped


def _dictionaries(store: Store) -> list[Path]:
    return sorted(store.folder.glob("dictionaries/*/"))


def _used(folder: Path) -> date:
    return date.fromtimestamp(folder.stat().st_mtime)
