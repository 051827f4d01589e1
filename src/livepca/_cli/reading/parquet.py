"""Parquet files, whose types say which columns are numbers."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from livepca._cli.patterns import counting_order
from livepca._cli.reading.batch import Batch, rows_per_batch
from livepca._cli.reading.names import Expected, refuse_repeats, respelled

# The units in which pandas counts a period from 1970, as NumPy calls them.
_PERIOD_UNITS = {"Y": "Y", "A": "Y", "M": "M", "D": "D", "h": "h", "min": "m", "s": "s"}


def read_parquet(path: Path, source: str, expected: Expected) -> Iterator[Batch]:
    # Polars otherwise panics at a time zone such as +05:30, which `_plain` turns into UTC.
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    scan, index, n_added = _scan_with_index(_parts(path.resolve()), path.is_dir())
    scan, beside_lists = _with_lists_spread(scan, source, expected)
    schema = scan.collect_schema()
    names = respelled([name.strip() for name in schema], expected.names)
    refuse_repeats(names, source)
    types = dict(zip(names, schema.dtypes(), strict=True))
    row_names = (name for name, given in zip(names, schema, strict=True) if given in index)
    labels = expected.labels_among(names).union(row_names, beside_lists - set(expected.features))
    # A column with no value at all may have no type either.
    numeric = [name for name in names if types[name].is_numeric() or types[name] == pl.Null]
    features = [name for name in numeric if name not in labels]
    if texts := set(expected.features).intersection(names).difference(features, labels):
        name = min(texts)
        raise ValueError(f"{source}: column {name!r} holds {types[name]}, not numbers.")
    is_single = all(types[name] in (pl.Float32, pl.Null) for name in features)
    done, added = 0, tuple(names[:n_added])
    for frame in scan.collect_batches(chunk_size=rows_per_batch(len(names))):
        frame.columns = names
        numbers = frame[features].cast(pl.Float32 if is_single else pl.Float64)
        rows = done + 1 + np.arange(frame.height)
        values = numbers.to_numpy(order="c").reshape(frame.height, len(features))
        others = pl.DataFrame([_plain(column) for column in frame.drop(features)])
        yield Batch(source, rows, values, features, others, names, True, added)
        done += frame.height


def _parts(path: Path) -> list[Path]:
    """The file, or a folder's files but for those that Hive and Spark hide with . or _."""
    if not path.is_dir():
        return [path]
    if (path / "_delta_log").exists():
        raise ValueError(f"{path} is a Delta table, which keeps old rows too. Save it as Parquet.")
    found = (file for name in ("*.parquet", "*.pq", "[0-9]*_[0-9]") for file in path.rglob(name))
    parts = [f for f in found if f.is_file() and not re.search("/[._]", f"/{f.relative_to(path)}")]
    if not parts:
        raise ValueError(f"{path} is a folder with no 10x matrix and no Parquet files. Name files.")
    return sorted(parts, key=lambda part: counting_order(str(part)))


def _with_lists_spread(
    scan: pl.LazyFrame, source: str, expected: Expected
) -> tuple[pl.LazyFrame, set[str]]:
    """Spread each list of numbers that outnumbers the plain ones, and return those plain ones."""
    schema = scan.collect_schema()
    plain = {name for name, dtype in schema.items() if dtype.is_numeric()}
    for name, dtype in schema.items():
        is_wanted = name not in expected.labels_among([name]) or f"{name}_0" in expected.features
        if not (isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric() and is_wanted):
            continue
        column = pl.nth(scan.collect_schema().names().index(name)).cast(pl.List(dtype.inner))
        lengths = scan.select(column.list.len().drop_nulls().unique()).collect().to_series().sort()
        if len(lengths) > 1 and dtype.inner.is_float():
            raise ValueError(
                f"{source}: the lists in column {name!r} hold from {lengths[0]} to {lengths[-1]} "
                "numbers. Make them equally long, or --exclude the column."
            )
        if len(lengths) == 1 and (lengths[0] > len(plain) or f"{name}_0" in expected.features):
            fields = [f"{name}_{at}" for at in range(lengths[0])]
            scan = scan.with_columns(column.list.to_struct(fields=fields)).unnest(name)
    return scan, set() if scan.collect_schema() == schema else plain


def _plain(column: pl.Series) -> pl.Series:
    """A label column in a type that Polars can write as text."""
    dtype = column.dtype
    if isinstance(dtype, pl.Datetime) and (dtype.time_zone or "").startswith(("+", "-")):
        return column.dt.convert_time_zone("UTC")
    if not isinstance(dtype, pl.BaseExtension):
        return column
    column = column.ext.storage()
    if dtype.ext_name() != "pandas.period":
        return column
    unit = json.loads(dtype.ext_metadata() or "{}").get("freq", "").partition("-")[0]
    if unit == "Q":
        return (1970 + column // 4).cast(pl.String) + "Q" + (1 + column % 4).cast(pl.String)
    if unit not in _PERIOD_UNITS:
        return column
    starts = column.fill_null(0).to_numpy().astype(f"M8[{_PERIOD_UNITS[unit]}]")
    return pl.Series(column.name, starts.astype(str)).set(column.is_null(), None)


def _scan_with_index(parts: list[Path], is_folder: bool) -> tuple[pl.LazyFrame, list[object], int]:
    """Return the table, its index and partition columns, and how many were put in front.

    pandas stores an index of evenly spaced integers only as its start, stop and step.
    """
    scan = pl.scan_parquet(parts, glob=False, hive_partitioning=is_folder)
    described = json.loads(pl.read_parquet_metadata(parts[0]).get("pandas", "{}"))
    index = described.get("index_columns", [])
    partitions = [name.partition("=")[0] for name in parts[0].parts if is_folder and "=" in name]
    match index:
        case [{"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}]:
            # A program that drops rows or adds columns may leave the description as it was.
            is_current = len(range(start, stop, step)) == scan.select(pl.len()).collect().item()
            if is_current and name not in scan.collect_schema():
                numbers = pl.first().cast(pl.Int64) * step + start
                return scan.with_row_index(name).with_columns(numbers), [name, *partitions], 1
    return scan, index + partitions, 0
