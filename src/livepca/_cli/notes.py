"""What the command line keeps in a model file, beside the model."""

from dataclasses import asdict, dataclass, field, fields
from typing import Self

from livepca._model import Model

_SECTION = "command_line"


@dataclass
class Notes:
    key: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    na: list[str] = field(default_factory=list)
    weights: str | None = None
    date_format: str | None = None
    # Features taken out since; files may still have them, and add-features may bring them back.
    removed: list[str] = field(default_factory=list)
    # Digests of the files learned lately, oldest first.
    learned: list[str] = field(default_factory=list)
    # For a model without keys, a digest of each label column: a check on the order of its rows.
    row_order: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model) -> Self:
        stored = model.notes.get(_SECTION, {})
        return cls(**{f.name: stored[f.name] for f in fields(cls) if f.name in stored})

    def store(self, model: Model) -> None:
        model.notes[_SECTION] = asdict(self)
