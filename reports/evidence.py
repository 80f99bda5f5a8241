"""The table of examples: a row for each prompt, under each arm and metric, in Parquet."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.metrics.table import METRICS
from causalcheck.engine.stats.bootstrap import mean
from causalcheck.engine.stats.series import Rows, Series

REPEATED = ["series", "setting", "arm", "metric", "example", "cluster", "prompt", "reference"]
FLAGS = ["copied_source", "cut_off"]
COLUMNS = pa.schema(
    dict.fromkeys([*REPEATED, "output"], pa.string())
    | {"fired": pa.bool_(), "score": pa.float64(), "statistics": pa.list_(pa.float64())}
    | dict.fromkeys(FLAGS, pa.bool_())
)
WHOLE = 2**26
"""Rows to a row group: as many as Parquet takes, so that a claim's series stay together."""


def encode(series: Sequence[Series]) -> bytes:
    """A table of their own, small enough to send from a worker."""
    texts = {
        rows.sha256: [
            pa.array(column) for column in (rows.ids, rows.clusters, rows.prompts, rows.references)
        ]
        for rows in {each.rows.sha256: each.rows for each in series}.values()
    }
    buffer = io.BytesIO()
    with _writer(buffer) as writer:
        writer.write_table(
            pa.concat_tables(_table(each, texts[each.rows.sha256]) for each in series), WHOLE
        )
    return buffer.getvalue()


def join(parts: Iterable[bytes | Path], file: Path) -> None:
    """Writes tables as one, with each series once."""
    seen: set[str] = set()
    with _writer(file) as writer:
        for part in parts:
            with _reading(part):
                source = pq.ParquetFile(io.BytesIO(part) if isinstance(part, bytes) else part)
            for group in range(source.num_row_groups):
                with _reading(part):
                    table = _with_every_column(source.read_row_group(group))
                ids = set(table["series"].unique().to_pylist())
                if ids & seen:
                    new = pa.array(ids - seen, pa.string())
                    table = table.filter(pc.is_in(table["series"], new))
                if len(table):
                    writer.write_table(table, WHOLE)
                seen |= ids


class Examples:
    """Reads the table a series at a time, since a large study's does not fit in memory."""

    def __init__(self, file: Path) -> None:
        self._path = file
        self._groups: dict[str, list[int]] = {}
        with _reading(file):
            source = pq.ParquetFile(file)
            self._source, self._read = source, lru_cache(maxsize=6)(self._by_series)
            for group in range(source.num_row_groups):
                ids = source.read_row_group(group, ["series"])["series"].unique()
                for id_ in ids.to_pylist():
                    self._groups.setdefault(id_, []).append(group)

    def table(self, id_: str) -> pa.Table:
        if id_ not in self._groups:
            raise CausalcheckError(f"{self._path} lacks the series {id_}.")
        with _reading(self._path):
            return pa.concat_tables(p for g in self._groups[id_] for p in self._read(g)[id_])

    def _by_series(self, group: int) -> dict[str, list[pa.Table]]:
        """A row group, cut without a copy wherever the series changes."""
        table = _with_every_column(self._source.read_row_group(group))
        runs, start = pc.run_end_encode(table["series"].combine_chunks()), 0
        parts: dict[str, list[pa.Table]] = {}
        for id_, end in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
            parts.setdefault(id_, []).append(table.slice(start, end - start))
            start = end
        return parts

    def series(self, id_: str) -> Series:
        """Refuses one that is not as it was written."""
        table = self.table(id_)
        with _reading(self._path):
            _, setting, arm, metric, *texts = (table[name].to_pylist() for name in REPEATED)
            statistics = pc.list_flatten(table["statistics"]).to_numpy().reshape(len(table), -1)
            found = Series(
                setting[0],
                arm[0],
                metric[0],
                Rows(*texts),
                None if table["output"].null_count else table["output"].to_pylist(),
                table["fired"].to_numpy(),
                statistics,
                METRICS[metric[0]].score if metric[0] in METRICS else mean,
                None if table[FLAGS[0]].null_count else np.column_stack([table[n] for n in FLAGS]),
            )
            is_whole = found.id == id_ and len({*zip(setting, arm, metric, strict=True)}) == 1
            wrong = ~np.isclose(table["score"].to_numpy(), found.score(statistics), 1e-12, 1e-12)
        where = f"In {self._path.name}, series {id_} ({found.setting}, {found.arm}, {found.metric})"
        if wrong.any():
            example = found.rows.ids[wrong.argmax()]
            raise CausalcheckError(
                f"{where} gives example {example} a score unlike its statistics."
            )
        if not is_whole:
            raise CausalcheckError(f"{where} has changed: its rows no longer have that hash.")
        return found


def _table(series: Series, texts: list[pa.Array]) -> pa.Table:
    count, width = series.statistics.shape
    names = series.id, series.setting, series.arm, series.metric
    offsets = np.arange(count + 1, dtype=np.int32) * width
    columns = [
        *(pa.repeat(name, count) for name in names),
        *texts,
        pa.array(series.outputs) if series.outputs else pa.nulls(count, pa.string()),
        series.fired,
        series.score(series.statistics),
        pa.ListArray.from_arrays(offsets, series.statistics.ravel()),
        *(
            [pa.nulls(count, pa.bool_())] * 2
            if series.flags is None
            else map(np.copy, series.flags.T)
        ),
    ]
    return pa.table(columns, schema=COLUMNS)


def _with_every_column(table: pa.Table) -> pa.Table:
    """The tables of schema 1 have no flags."""
    for name in (name for name in FLAGS if name not in table.column_names):
        table = table.append_column(name, pa.nulls(len(table), pa.bool_()))
    return table.select(COLUMNS.names).cast(COLUMNS)


def _writer(into: io.BytesIO | Path) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        into,
        COLUMNS,
        compression="zstd",
        use_dictionary=REPEATED,
        dictionary_pagesize_limit=2**24,
        write_statistics=False,
    )


@contextmanager
def _reading(source: bytes | Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, ValueError, TypeError, IndexError, pa.ArrowException) as error:
        name = source if isinstance(source, Path) else "a worker's table"
        raise CausalcheckError(
            f"Cannot read the examples in {name}: {first_line(error)}."
        ) from error
