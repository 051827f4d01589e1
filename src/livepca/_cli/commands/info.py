"""`livepca info`."""

import json as json_module
import math
from dataclasses import asdict
from typing import Any

from livepca._cli.console import printable
from livepca._cli.model_file import OpenModel, OpenMonitor, open_any, summary
from livepca._cli.options import ModelFile
from livepca._errors import listed
from livepca._progress import shown
from livepca._uses.accuracy import accuracy_in_words

_COMPONENTS_SHOWN = 30
_EVENTS_SHOWN = 10


def info(model: ModelFile, /, *, json: bool = False) -> None:
    """Describe a model.

    Example: `livepca info plant.pca`

    Parameters
    ----------
    json
        Print everything as JSON, for a program to read.
    """
    opened = open_any(model)
    if isinstance(opened, OpenMonitor):
        _describe_monitor(opened, json)
        return
    facts = _facts(opened)
    if json:
        print(json_module.dumps(facts, indent=2))
        return
    options = facts["settings"] | facts["reading"]
    options["no_center"] = not options.pop("center")
    print(f"{facts['estimator']}: {summary(opened.state)}")
    print(printable(f"features: {listed(facts['feature_names'], most=20)}"))
    for name, value in options.items():
        if value:
            print(printable(f"{name}: {listed(value) if isinstance(value, list) else value}"))
    _print_components(facts)
    print(f"\n{facts['accuracy']}")


def _describe_monitor(opened: OpenMonitor, json: bool) -> None:
    state = opened.state
    facts = {
        "estimator": "Monitor",
        "n_features": state.features.count,
        "feature_names": state.features.display_names,
        "settings": asdict(state.settings),
        "rows_judged": state.progress.rows,
        "findings": list(map(asdict, state.findings)),
        "events": list(map(asdict, state.events_since())),
    }
    if json:
        print(json_module.dumps(facts, indent=2, default=str))
        return
    print(f"Monitor: {summary(state)}, and has judged {state.progress.rows:,}")
    print(printable(f"features: {listed(state.features.display_names, most=20)}"))
    for line in [*state.findings, *state.events_since()[-_EVENTS_SHOWN:]]:
        print(printable(str(line)))


@shown("info")
def _facts(opened: OpenModel) -> dict[str, Any]:
    state, notes, spectrum = opened.state, asdict(opened.notes), opened.state.spectrum
    return {
        "estimator": "IncrementalPCA" if state.settings.streaming else "AutoAssociator",
        "n_samples": int(state.n_samples),
        "n_features": state.features.count,
        "n_components": len(spectrum.ratios),
        "feature_names": state.features.display_names,
        "settings": asdict(state.settings),
        "reading": {
            name: notes[name] for name in ("key", "exclude", "na", "weights", "date_format")
        }
        | ({"long": notes["long"]} if notes["long"] else {}),
        "singular_values": spectrum.singular_values.tolist(),
        "explained_variance": spectrum.variances.tolist(),
        "explained_variance_ratio": spectrum.ratios.tolist(),
        "error_bound": spectrum.error_bound.tolist(),
        "error_estimate": [
            e if math.isfinite(e) else None for e in spectrum.error_estimate.tolist()
        ],
        "accuracy": accuracy_in_words(opened.state),
        "noise_variance": float(spectrum.noise_variance),
    }


def _print_components(facts: dict[str, Any]) -> None:
    titles = ("variance", "share", "cumulative", "singular value", "error bound", "error estimate")
    print("\ncomponent" + "".join(f"{title:>16}" for title in titles))
    cumulative = 0.0
    for i, ratio in enumerate(facts["explained_variance_ratio"][:_COMPONENTS_SHOWN]):
        cumulative += ratio
        print(
            f"{i + 1:>9}{facts['explained_variance'][i]:>16.6g}{ratio:>16.2%}{cumulative:>16.2%}"
            f"{facts['singular_values'][i]:>16.6g}{facts['error_bound'][i]:>16.3g}"
            f"{'-' if (error := facts['error_estimate'][i]) is None else f'{error:.2g}':>16}"
        )
    if facts["n_components"] > _COMPONENTS_SHOWN:
        print(f"... and {facts['n_components'] - _COMPONENTS_SHOWN:,} more; --json lists them all.")
