"""Parquet files, whose types say which columns are numbers."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from livepca._cli.reading.batch import Batch, rows_per_batch
from livepca._cli.reading.names import Expected, refuse_repeats, respelled


def read_parquet(path: Path, source: str, expected: Expected) -> Iterator[Batch]:
    scan, index, n_added = _scan_with_index(path.resolve())
    schema = scan.collect_schema()
    names = respelled([name.strip() for name in schema], expected.names)
    refuse_repeats(names, source)
    types = dict(zip(names, schema.dtypes(), strict=True))
    row_names = (name for name, given in zip(names, schema, strict=True) if given in index)
    labels = {*expected.labels_among(names), *row_names}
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
        yield Batch(source, rows, values, features, frame.drop(features), names, True, added)
        done += frame.height


def _scan_with_index(path: Path) -> tuple[pl.LazyFrame, list[object], int]:
    """Return the table, the columns of pandas' index, and how many columns were put in front.

    pandas stores an index of evenly spaced integers only as its start, stop and step.
    """
    scan = pl.scan_parquet(path, glob=False)
    index = json.loads(pl.read_parquet_metadata(path).get("pandas", "{}")).get("index_columns", [])
    match index:
        case [{"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}]:
            # A program that drops rows or adds columns may leave the description as it was.
            is_current = len(range(start, stop, step)) == scan.select(pl.len()).collect().item()
            if is_current and name not in scan.collect_schema():
                numbers = pl.first().cast(pl.Int64) * step + start
                return scan.with_row_index(name).with_columns(numbers), [name], 1
    return scan, index, 0
