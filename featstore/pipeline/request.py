"""What a build was asked for, and the settings and recipes that this gives a store."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from featstore.audio.convert import MAX_RATE, MIN_RATE
from featstore.errors import UsageError
from featstore.features import DEFAULT_FEATURES
from featstore.features.feature import Channel
from featstore.features.recipes import Recipe, feature_named, make_recipe, typed_parameters
from featstore.internal.devices import check_device_name, check_frontend
from featstore.store.table import Settings, Table

_SHORTEST_WINDOW, _LONGEST_WINDOW = 0.1, 600


@dataclass(frozen=True)
class Request:
    """``None`` means: as the store has it, or the default for a new store."""

    features: Sequence[str] | None
    params: Mapping[str, Mapping[str, Any]]
    sr: int | None
    channel: Channel | None
    snr: int | None
    window: float | None
    group: str | None
    prune: bool
    dry_run: bool
    device: str
    frontend: str | None

    def __post_init__(self) -> None:
        for name in self.features or ():
            feature_named(name)
        for name, overrides in self.params.items():
            typed_parameters(name, overrides)
        check_device_name(self.device)
        check_frontend(self.frontend)
        if self.sr is not None and not MIN_RATE <= self.sr <= MAX_RATE:
            raise UsageError(f"--sr is {self.sr}, but must be from {MIN_RATE} to {MAX_RATE} (Hz).")
        if self.channel not in (None, "mean") and not (isinstance(self.channel, int) and self.channel >= 0):
            raise UsageError(f"--channel is {self.channel!r}, but must be a number from 0, or 'mean'.")
        if self.window and not _SHORTEST_WINDOW <= self.window <= _LONGEST_WINDOW:
            raise UsageError(
                f"--window is {self.window:g}, but must be {_SHORTEST_WINDOW} to {_LONGEST_WINDOW} seconds."
            )
        try:
            re.compile(self.group or "")
        except re.error as error:
            raise UsageError(f"--group is not a regular expression: {error}.") from None

    def settings(self, stored: Settings) -> Settings:
        """The store's settings with the requested ones in their place. A window of 0 or an empty group resets it."""
        return replace(
            stored,
            sr=self.sr or stored.sr,
            resample=stored.resample or self.sr is not None,
            channel=stored.channel if self.channel is None else self.channel,
            window=stored.window if self.window is None else float(self.window) or None,
            group=stored.group if self.group is None else self.group or None,
        )

    def recipes(self, table: Table, settings: Settings, source: str) -> list[Recipe]:
        """The store's features and the requested ones. ``source`` is what to blame for the sample rate."""
        # An interrupted build's staged recipes come last, and so prevail.
        columns = sorted(table.columns.values(), key=lambda column: column.staged)
        params = {column.recipe.name: column.recipe.params for column in columns}
        for name in self.features or ([] if params else DEFAULT_FEATURES):
            params.setdefault(name, {})
        for name in self.params.keys() - params.keys():
            raise UsageError(f"--set names '{name}', which is not being built. Add it with --features {name}.")
        return [
            make_recipe(
                name, settings.sr, {**own, **self.params.get(name, {})}, channel=settings.channel, source=source
            )
            for name, own in params.items()
        ]
