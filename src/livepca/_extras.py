"""Optional libraries, whose absence is answered with the command that installs them."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports that the extra provides."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {error.name or extra}. Install it: pip install 'livepca[{extra}]'"
        ) from error
