"""Arguments that several commands share."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

STDIN = Path("-")
DEFAULT_ALPHA = 0.01
OUTPUT = ("--output", "-o")

ModelFile = Annotated[Path, Parameter(help="The model file.")]
DataFiles = Annotated[
    list[Path],
    Parameter(help="Tables with one sample in each row; - reads text from standard input."),
]
NewModel = Annotated[
    Path | None, Parameter(OUTPUT, help="Write the model here instead of updating it in place.")
]
CreatedModel = Annotated[Path, Parameter(OUTPUT, help="The model file to write.")]
Results = Annotated[
    Path | None,
    Parameter(
        OUTPUT,
        help="A .csv, .tsv, .csv.gz, .parquet or .npy file; by default CSV on standard output.",
    ),
]
Force = Annotated[
    bool,
    Parameter(help="Let -o replace a model that has been updated, or a file that is no model."),
]
Components = Annotated[float | Literal["auto"] | None, Parameter(name=["--components", "-k"])]
Alpha = Annotated[
    float | None,
    Parameter(help="The rate of false alarms to aim at; by default 0.01, or a monitor's own."),
]
NewFeatures = Annotated[
    Literal["error", "zero", "unknown"] | None,
    Parameter(help="What a column first seen in later rows was in the earlier ones."),
]


def count_or_share(components: float | Literal["auto"]) -> int | float | Literal["auto"]:
    if components == "auto" or 0 < components < 1:
        return components
    if components >= 1 and components.is_integer():
        return int(components)
    raise ValueError(f"-k takes a count, a share between 0 and 1, or auto, not {components:g}.")


@Parameter(name="*", group="Reading files")
@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read data files."""

    key: tuple[str, ...] = ()
    """Column that identifies a sample; repeat it for a key of several columns."""
    exclude: tuple[str, ...] = ()
    """Column that is not a feature; may be repeated."""
    include: tuple[str, ...] = ()
    """Column to use although the model remembers excluding it."""
    na: tuple[str, ...] = ()
    """Value that means "missing", such as -200; may be repeated."""
    weights: str | None = None
    """Column that says how many times each row counts."""
    date_format: str | None = None
    """How the key's dates are written, such as %d/%m/%Y."""
    transpose: bool = False
    """The file holds one sample in each column."""
    long: tuple[str, str] | None = None
    """The columns of names and of values, in a file with one cell to a row; needs --key."""
    rows: str | None = None
    """The file's rows that hold data, as FIRST:LAST from 1; either may be left out."""
    header: int | None = None
    """Number of the row with the column names; 0 if there is none."""
    separator: str | None = None
    """Character between fields, or "tab" or "space"."""
    decimal: Literal[".", ","] | None = None
    """Decimal mark."""
    encoding: str = "utf-8-sig"
    """Encoding of text files, such as cp1252 or utf-16."""
    sheet: str | None = None
    """Name of the workbook's sheet."""

    @property
    def row_range(self) -> tuple[int, int | None]:
        """The first and last of --rows: 0 and None where they are left open."""
        ends = re.fullmatch(r"([1-9]\d*)?:([1-9]\d*)?", self.rows or ":")
        if not ends or (ends[2] and int(ends[1] or 0) > int(ends[2])):
            raise ValueError(f"--rows takes FIRST:LAST from 1, such as 3:120, not {self.rows!r}.")
        return int(ends[1] or 0), int(ends[2]) if ends[2] else None


DEFAULT_READING = Reading()


def is_pipe(path: Path) -> bool:
    return path == STDIN or path.is_fifo()
