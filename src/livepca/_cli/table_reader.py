"""Read data files for one model, with the options that it remembers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from livepca._cli.console import printable, say, warn
from livepca._cli.model_file import Notes, OpenModel
from livepca._cli.options import Reading, is_pipe
from livepca._cli.reading.batch import Batch, as_text, stacked
from livepca._cli.reading.files import read_file
from livepca._cli.reading.keys import KeyParser, key_kind
from livepca._cli.reading.names import Expected, folded
from livepca._cli.reading.numbers import decimal_mark, parse_numbers
from livepca._cli.reading.reshaping import refuse_long
from livepca._errors import listed
from livepca._model import State
from livepca._monitor import MonitorState
from livepca._progress import tracked
from livepca._types import Array

_TIME = r"\d[-/.]\w+[-/.]\d|\d:\d\d"


class TableReader:
    """Gives batches whose keys, weights and excluded columns are apart from the features."""

    def __init__(
        self,
        paths: Sequence[Path],
        given: Reading,
        model: OpenModel[Any] | None = None,
        learning: bool = True,
        lenient: bool = False,
    ) -> None:
        """Unless `learning`, a named column that the model lacks is a label, whatever it holds.

        If `lenient`, and from a live pipe, a bad cell is unknown and a cut line is passed over.
        """
        if given.long and given.transpose:
            raise ValueError("--long and --transpose describe different files; pass one of them.")
        notes = Notes() if model is None else model.notes
        self.paths, self.given = paths, given
        self.options = _with_remembered(given, notes)
        date_format = given.date_format or notes.date_format
        self.key_parser = KeyParser(None, date_format, insist=given.date_format is not None)
        self.features: list[str] = []
        self._closed, self._lenient, self._small = False, lenient, False
        if model is not None:
            self.features = model.state.features.display_names
            self._closed = not learning and model.state.features.names is not None
            # A pipe's first rows may be too few to show their decimal mark, but the model can.
            self._small = any(map(is_pipe, paths)) and _largest_value(model.state) < 1000
            if isinstance(model.state, State) and (keys := model.state.samples.keys) is not None:
                self.key_parser.kind = key_kind(keys.array)
        self._unseen = {*given.exclude, *given.include}
        self._files_left = len(paths)

    def batches(self, path: Path, live: bool = False) -> Iterator[Batch]:
        """Yield one file's rows; with `live`, those from a pipe as soon as they arrive."""
        options = self.options
        aside = (*options.key, *options.exclude, *filter(None, [options.weights]))
        live = live and is_pipe(path)
        features = (*self.features, *options.include)
        expected = Expected(features, aside, self._closed, self._lenient or live, self._small)
        self._files_left -= 1
        batches = read_file(path, options, expected, live)
        shown = tracked(batches, f"rows of {printable(path.name)}", size=lambda batch: batch.n_rows)
        for number, batch in enumerate(shown):
            if not batch.labels.width and (np.diff(batch.rows) > 1).any():
                say(f"{batch.source}: passed over empty rows; write NA in one to keep it.")
            batch = batch.setting_aside(aside)
            if number == 0:
                self._check_columns(batch)
            if not expected.features:
                refuse_long(batch)
            yield batch

    def all_batches(self, live: bool = False) -> Iterator[Batch]:
        for path in self.paths:
            yield from self.batches(path, live)

    def whole(self, path: Path) -> Batch:
        return stacked(list(self.batches(path)))

    def weights(self, batch: Batch) -> Array | None:
        name = self.options.weights
        if name is None:
            return None
        if name not in batch.labels:
            warn(f"{batch.source} has no column {name!r}; its rows weigh 1.")
            return np.ones(batch.n_rows)
        cells = batch.labels[name].cast(pl.String)
        mark = self.options.decimal or decimal_mark(cells, batch.source)
        weights, _ = parse_numbers(cells, mark, ())
        for at in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
            raise ValueError(
                f"{batch.source}, row {batch.rows[at]}, column {name!r}: "
                f"a weight must be a number, 0 or more, not {cells[int(at)] or ''!r}."
            )
        return weights

    def keys(self, batch: Batch) -> Array | None:
        """Return the rows' keys. Pass a whole file, as one format must fit all of its dates."""
        key = list(self.options.key)
        if key and set(key) <= set(batch.labels.columns):
            return self.key_parser.parse(batch.labels[key], batch.rows, batch.source)
        if not key and self.key_parser.kind is None:
            return None
        if batch.named:
            raise ValueError(
                f"The model's samples have keys{f' ({listed(key)})' if key else ''}. Name their "
                f"column in {batch.source} with --key; its columns are {listed(batch.order)}."
            )
        return None

    def time_columns(self, batch: Batch) -> pl.DataFrame:
        """Return the key columns as text, or else the labels that look like a date and a time."""
        labels = as_text(batch.labels)
        if (key := list(self.options.key)) and set(key) <= set(labels.columns):
            return labels[key]
        return pl.DataFrame([c for c in labels if c.str.contains(_TIME).any()][:2])

    def times(self, batch: Batch) -> Array | None:
        """Return the rows' times as the file writes them, so that none can be refused."""
        if not (columns := self.time_columns(batch)).width:
            return None
        return columns.select(pl.concat_str(pl.all().fill_null(""), separator=" ")).to_numpy()[:, 0]

    def remember(self, notes: Notes) -> None:
        """Write into `notes` the options that describe the columns just learned."""
        options = self.options
        notes.key = notes.key or list(options.key)
        notes.weights = notes.weights or options.weights
        notes.exclude = _without([*notes.exclude, *self.given.exclude], options.include)
        notes.long = list(options.long or ())
        notes.na = list(options.na)
        notes.date_format = self.key_parser.date_format

    def _check_columns(self, batch: Batch) -> None:
        """Check the options against a file's columns, and say how it is read."""
        self._unseen.difference_update(batch.order, batch.reshaped)
        needed = {*self.given.key, *filter(None, [self.given.weights])}
        unpivoted = set(self.given.long or ()).difference(batch.order, batch.reshaped)
        absent = unpivoted | needed.difference(batch.order)
        absent |= set() if self._files_left else self._unseen
        if absent:
            raise ValueError(
                f"{batch.source} has no column {listed(sorted(absent))}; "
                f"its columns are {listed(batch.order)}."
            )
        if not batch.features and self._closed:
            raise ValueError(
                f"{batch.source} has none of the model's features {listed(self.features)}; "
                f"its columns are {listed(batch.order)}."
            )
        if not batch.features:
            raise ValueError(
                f"{batch.source} has no column of numbers to use, only {listed(batch.order)}. "
                "Check --separator, --decimal and --header, or name a column with --include."
            )
        if batch.labels.width:
            say(f"Set aside, not features: {listed(batch.labels.columns, most=20)}.")
            if not batch.named and pl.String in batch.labels.dtypes:
                warn(f"{batch.source} seems to have no header; if it has, pass --header 1.")


def _largest_value(state: State | MonitorState) -> float:
    if isinstance(state, MonitorState):
        return float(np.nanmax(abs(state.normal_rows)))
    return float(np.nanmax(abs(state.spectrum.mean) + 4 * np.sqrt(state.spectrum.var)))


def _with_remembered(given: Reading, notes: Notes) -> Reading:
    # A key that --key overrides is still no feature.
    excluded = [*notes.exclude, *notes.removed, *(notes.key if given.key else ()), *given.exclude]
    return replace(
        given,
        key=tuple(dict.fromkeys(given.key or notes.key)),
        exclude=tuple(_without(excluded, (*given.include, *given.key))),
        na=tuple(dict.fromkeys([*notes.na, *given.na])),
        weights=given.weights or notes.weights,
        long=given.long or ((notes.long[0], notes.long[1]) if notes.long else None),
    )


def _without(names: Sequence[str], others: Sequence[str]) -> list[str]:
    unwanted = set(map(folded, others))
    return [name for name in dict.fromkeys(names) if folded(name) not in unwanted]
