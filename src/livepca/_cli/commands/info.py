"""`livepca info`."""

import json as json_module
import math
from dataclasses import asdict
from typing import Any

from livepca._cli import options
from livepca._cli.console import printable
from livepca._cli.model_file import OpenModel, open_any, summary
from livepca._errors import listed
from livepca._model import State
from livepca._model.spectrum import Spectrum
from livepca._monitor import MonitorState
from livepca._progress import shown
from livepca._uses.accuracy import accuracy_in_words

_COMPONENTS_SHOWN = 30
_EVENTS_SHOWN = 10


def info(model: options.ModelFile, /, *, json: bool = False) -> None:
    """Describe a model.

    Example: `livepca info plant.pca`

    Parameters
    ----------
    json
        Print everything as JSON, for a program to read.
    """
    opened = open_any(model)
    state, is_monitor = opened.state, isinstance(opened.state, MonitorState)
    facts = _monitor_facts(state) if is_monitor else _facts(opened)
    if json:
        print(json_module.dumps(facts, indent=2, default=str))
        return
    judged = f", and has judged {state.progress.rows:,}" if is_monitor else ""
    print(f"{facts['estimator']}: {summary(state)}{judged}")
    print(printable(f"features: {listed(facts['feature_names'], most=20)}"))
    if is_monitor:
        for line in [*state.findings, *state.events_since()[-_EVENTS_SHOWN:]]:
            print(printable(str(line)))
        return
    settings = facts["settings"] | facts["reading"]
    settings["no_center"] = not settings.pop("center")
    for name, value in settings.items():
        if value:
            print(printable(f"{name}: {listed(value) if isinstance(value, list) else value}"))
    _print_components(state.spectrum)
    print(f"\n{facts['accuracy']}")


def _monitor_facts(state: MonitorState) -> dict[str, Any]:
    return {
        "estimator": "Monitor",
        "n_features": state.features.count,
        "feature_names": state.features.display_names,
        "settings": asdict(state.settings),
        "rows_judged": state.progress.rows,
        "findings": list(map(asdict, state.findings)),
        "events": list(map(asdict, state.events_since())),
    }


@shown("info")
def _facts(opened: OpenModel[State]) -> dict[str, Any]:
    state, notes, spectrum = opened.state, asdict(opened.notes), opened.state.spectrum
    remembered = ["key", "exclude", "na", "weights", "date_format"] + ["long"] * bool(notes["long"])
    return {
        "estimator": "IncrementalPCA" if state.settings.streaming else "AutoAssociator",
        "n_samples": int(state.n_samples),
        "n_features": state.features.count,
        "n_components": len(spectrum.ratios),
        "feature_names": state.features.display_names,
        "settings": asdict(state.settings),
        "reading": {name: notes[name] for name in remembered},
        "singular_values": spectrum.singular_values.tolist(),
        "explained_variance": spectrum.variances.tolist(),
        "explained_variance_ratio": spectrum.ratios.tolist(),
        "error_bound": spectrum.error_bound.tolist(),
        "error_estimate": [float(e) if math.isfinite(e) else None for e in spectrum.error_estimate],
        "accuracy": accuracy_in_words(state),
        "noise_variance": float(spectrum.noise_variance),
    }


def _print_components(spectrum: Spectrum) -> None:
    titles = ("variance", "share", "cumulative", "singular value", "error bound", "error estimate")
    print("\ncomponent" + "".join(f"{title:>16}" for title in titles))
    ratios = spectrum.ratios
    for i, error in enumerate(spectrum.error_estimate[:_COMPONENTS_SHOWN]):
        print(
            f"{i + 1:>9}{spectrum.variances[i]:>16.6g}{ratios[i]:>16.2%}"
            f"{ratios[: i + 1].sum():>16.2%}{spectrum.singular_values[i]:>16.6g}"
            f"{spectrum.error_bound[i]:>16.3g}{f'{error:.2g}' if math.isfinite(error) else '-':>16}"
        )
    if len(ratios) > _COMPONENTS_SHOWN:
        print(f"... and {len(ratios) - _COMPONENTS_SHOWN:,} more; --json lists them all.")
