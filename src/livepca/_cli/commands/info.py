"""`livepca info`."""

import json as json_module
from dataclasses import asdict
from typing import Any

from livepca._cli.console import printable
from livepca._cli.feed import feature_names
from livepca._cli.options import ModelFile
from livepca._cli.store import Draft, open_draft, summary
from livepca._errors import listed

_COMPONENTS_SHOWN = 30


def info(model: ModelFile, /, *, json: bool = False) -> None:
    """Describe a model.

    Example: `livepca info plant.pca`

    Parameters
    ----------
    json
        Print everything as JSON, for a program to read.
    """
    draft = open_draft(model)
    facts = _facts(draft)
    if json:
        print(json_module.dumps(facts, indent=2))
        return
    options = facts["settings"] | facts["reading"]
    print(f"{facts['estimator']}: {summary(draft.model)}")
    print(printable(f"features: {listed(facts['feature_names'], most=20)}"))
    for name, value in options.items():
        if value:
            print(printable(f"{name}: {listed(value) if isinstance(value, list) else value}"))
    _print_components(facts)


def _facts(draft: Draft) -> dict[str, Any]:
    model, notes, spectrum = draft.model, asdict(draft.notes), draft.model.spectrum
    return {
        "estimator": "IncrementalPCA" if model.settings.streaming else "AutoAssociator",
        "n_samples": int(model.n_samples),
        "n_features": int(model.n_features),
        "n_components": len(spectrum.ratios),
        "feature_names": feature_names(model),
        "settings": asdict(model.settings),
        "reading": {
            name: notes[name] for name in ("key", "exclude", "na", "weights", "date_format")
        },
        "singular_values": spectrum.singular_values.tolist(),
        "explained_variance": spectrum.variances.tolist(),
        "explained_variance_ratio": spectrum.ratios.tolist(),
        "error_bound": spectrum.error_bound.tolist(),
        "noise_variance": float(spectrum.noise_variance),
    }


def _print_components(facts: dict[str, Any]) -> None:
    titles = ("variance", "share", "cumulative", "singular value", "error bound")
    print("\ncomponent" + "".join(f"{title:>16}" for title in titles))
    cumulative = 0.0
    for i, ratio in enumerate(facts["explained_variance_ratio"][:_COMPONENTS_SHOWN]):
        cumulative += ratio
        print(
            f"{i + 1:>9}{facts['explained_variance'][i]:>16.6g}{ratio:>16.2%}{cumulative:>16.2%}"
            f"{facts['singular_values'][i]:>16.6g}{facts['error_bound'][i]:>16.3g}"
        )
    if facts["n_components"] > _COMPONENTS_SHOWN:
        print(f"... and {facts['n_components'] - _COMPONENTS_SHOWN:,} more; --json lists them all.")
