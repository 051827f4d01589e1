"""Parquet files, whose types say which columns are numbers."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from livepca._cli.reading.batch import Batch, rows_per_batch
from livepca._cli.reading.names import Expected, refuse_repeats, respelled


def read_parquet(path: Path, source: str, expected: Expected) -> Iterator[Batch]:
    scan = pl.scan_parquet(path.resolve(), glob=False)
    schema = scan.collect_schema()
    names = respelled([name.strip() for name in schema], expected.names)
    refuse_repeats(names, source)
    types = dict(zip(names, schema.dtypes(), strict=True))
    labels = {*expected.labels_among(names), *_pandas_index(path)}
    # A column with no value at all may have no type either.
    numeric = [name for name in names if types[name].is_numeric() or types[name] == pl.Null]
    features = [name for name in numeric if name not in labels]
    if texts := set(expected.features).intersection(names).difference(features, labels):
        name = min(texts)
        raise ValueError(f"{source}: column {name!r} holds {types[name]}, not numbers.")
    is_single = all(types[name] in (pl.Float32, pl.Null) for name in features)
    done = 0
    for frame in scan.collect_batches(chunk_size=rows_per_batch(len(names))):
        frame.columns = names
        numbers = frame[features].cast(pl.Float32 if is_single else pl.Float64)
        rows = done + 1 + np.arange(frame.height)
        values = numbers.to_numpy(order="c").reshape(frame.height, len(features))
        yield Batch(source, rows, values, features, frame.drop(features), names)
        done += frame.height


def _pandas_index(path: Path) -> list[str]:
    """The columns in which pandas stored its index: row names, even if they are numbers."""
    description = json.loads(pl.read_parquet_metadata(path.resolve()).get("pandas", "{}"))
    return [name for name in description.get("index_columns", []) if isinstance(name, str)]
