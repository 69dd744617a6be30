"""Results as Markdown, with the machine that gave them."""

import platform
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import median

from featstore.internal.parallel import cores

NOT_MEASURED = "not measured"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(samples: Sequence[float]) -> str:
    """The median, and half the range as a share of it."""
    middle = median(samples)
    return figure(middle) + (f" ±{(max(samples) - min(samples)) / 2 / middle:.0%}" if len(samples) > 1 else "")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _version(package: str) -> str:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return f"no {package}"


def card() -> str | None:
    import torch

    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def machine(data: Path | None) -> str:
    about = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", about.read_text()) if about.exists() else None
    packages = ", ".join(
        map(_version, ("torch", "librosa", "torchaudio", "nnAudio", "audioflux", "sonara", "flashmel"))
    )
    return (
        f"{cores()} cores of {named[1] if named else platform.processor()}; GPU: {card() or 'none'}; "
        f"Python {platform.python_version()}, {packages}. Audio: {f'from {data.name}' if data else 'synthetic'}."
    )
