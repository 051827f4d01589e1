"""Writing a table of results a batch at a time."""

import gzip
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from livepca._cli.console import printable, warn
from livepca._cli.outputs import STANDARD_OUTPUT, result_file
from livepca._cli.reading.batch import Batch, as_text
from livepca._cli.reading.files import format_of
from livepca._cli.reading.names import unused
from livepca._errors import listed
from livepca._progress import hidden

_SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t"}
_DATES = (pl.Date, pl.Datetime, pl.Time)
_FORMULA = r"^\s*[-=+@]|^[\t\r]"
_SIGNED_NUMBER = r"^\s*[-+][\d.,]+([eE][-+]?\d+)?\s*$"
_CONTROL_CODE = r"[\p{Cc}&&[^\t\n]]"


@dataclass(frozen=True)
class Result:
    """What a command has to say about a batch of rows."""

    batch: Batch
    columns: pl.DataFrame
    in_file_order: bool = False  # the columns are features, and go back among the labels

    def frame(self) -> pl.DataFrame:
        ours = set(self.columns.columns)
        taken = ours.union(self.batch.labels.columns)
        labels = [
            c.alias(unused(f"{c.name}_input", taken)) if c.name in ours else c
            for c in self.batch.labels
        ]
        columns = [*labels, *self.columns]
        if self.in_file_order:
            place = {name: i for i, name in enumerate(self.batch.order)}
            columns.sort(key=lambda column: place.get(column.name, len(place)))
        return pl.DataFrame(columns)


def write_results(results: Iterable[Result], path: Path | None, inputs: Sequence[Path]) -> None:
    if path is None or path in STANDARD_OUTPUT:
        for text in delimited(_frames(results), ",", for_terminal=sys.stdout.isatty()):
            with hidden() if sys.stdout.isatty() else nullcontext():
                sys.stdout.buffer.write(text)
                sys.stdout.buffer.flush()
        return
    kind = format_of(path)
    if kind not in _SEPARATORS and path.suffix.lower() not in (".parquet", ".npy"):
        raise ValueError(f"Cannot write {path}: name it .csv, .tsv, .csv.gz, .parquet or .npy.")
    with result_file(path, inputs) as scratch:
        if kind == ".npy":
            _write_npy(results, scratch)
        elif kind == ".parquet":
            _write_parquet(_frames(results), scratch)
        else:
            # Archivers unpack a gzip file under the name that it holds.
            zipped = partial(gzip.GzipFile, path.name, "wb", 9)
            pack = zipped if path.suffix.lower() == ".gz" else nullcontext
            with scratch.open("wb") as file, pack(file) as stream:
                stream.writelines(delimited(_frames(results), _SEPARATORS[kind]))


def _frames(results: Iterable[Result]) -> Iterator[pl.DataFrame]:
    """Every frame with the columns of the first, since files may differ in their labels."""
    names: list[str] = []
    for frame in map(Result.frame, results):
        names = names or frame.columns
        if frame.columns != names:
            if lost := sorted(set(frame.columns).difference(names)):
                warn(f"the first file lacks {listed(lost)}, so the output does too.")
            empty = pl.Series([None] * frame.height, dtype=pl.String)
            frame = pl.DataFrame([frame.get_column(n, default=empty.alias(n)) for n in names])
        yield frame


def delimited(
    frames: Iterable[pl.DataFrame], separator: str, for_terminal: bool = False
) -> Iterator[bytes]:
    for number, frame in enumerate(frames):
        if number == 0:
            names = _as_inert_text(pl.Series(frame.columns), for_terminal).to_frame().transpose()
            yield names.write_csv(include_header=False, separator=separator).encode()
        others = [c for c in frame if not c.dtype.is_numeric() and c.dtype not in _DATES]
        texts = [_as_inert_text(column, for_terminal) for column in as_text(pl.DataFrame(others))]
        frame = frame.with_columns(texts) if texts else frame
        yield frame.write_csv(include_header=False, separator=separator).encode()


def _as_inert_text(cells: pl.Series, for_terminal: bool) -> pl.Series:
    """Text that a spreadsheet will not run as a formula, nor a terminal obey."""
    is_formula = cells.str.contains(_FORMULA) & ~cells.str.contains(_SIGNED_NUMBER)
    cells = cells.zip_with(~is_formula.fill_null(False), "'" + cells)
    if for_terminal and cells.str.contains(_CONTROL_CODE).any():
        return pl.Series(cells.name, [cell and printable(cell) for cell in cells], pl.String)
    return cells


def _write_parquet(frames: Iterable[pl.DataFrame], path: Path) -> None:
    """Polars cannot append, so each batch gets a file and they are joined as a stream."""
    # Named after the draft, the folder is deleted with it if this process is killed.
    with tempfile.TemporaryDirectory(prefix=path.name, dir=path.parent) as folder:
        parts = []
        for number, frame in enumerate(frames):
            part = Path(folder, f"{number}.parquet")
            frame.write_parquet(part, compression="uncompressed")
            parts.append(pl.scan_parquet(part, glob=False))
        try:
            pl.concat(parts, how="vertical_relaxed").sink_parquet(path)
        except (pl.exceptions.InvalidOperationError, pl.exceptions.SchemaError) as error:
            raise ValueError(
                "The files' label columns have types that one Parquet file cannot hold "
                f"({str(error).splitlines()[0]}). Write .csv instead."
            ) from error


def _write_npy(results: Iterable[Result], path: Path) -> None:
    """The numbers alone. NumPy pads its header so that the row count can be filled in last."""
    header: dict[str, Any] = {}
    with path.open("wb") as stream:
        for result in results:
            frame = result.frame()
            wanted = {c.name for c in result.columns if c.dtype != pl.String}
            values = frame[[name for name in frame.columns if name in wanted]].to_numpy()
            if not header:
                header = np.lib.format.header_data_from_array_1_0(np.array(values[:0], order="C"))
                np.lib.format.write_array_header_1_0(stream, header)
            stream.write(values.astype(header["descr"]).tobytes())
            header["shape"] = (header["shape"][0] + len(values), values.shape[1])
        stream.seek(0)
        np.lib.format.write_array_header_1_0(stream, header)
