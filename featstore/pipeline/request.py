"""What a build was asked for, and the settings and recipes that this gives a store."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from featstore.audio.convert import MAX_RATE, MIN_RATE
from featstore.errors import UsageError
from featstore.features import DEFAULT_FEATURES
from featstore.features.definition import UnavailableError
from featstore.features.feature import Channel
from featstore.features.own import define
from featstore.features.recipes import Recipe, make_recipe, parameters_of, typed_parameters
from featstore.internal.devices import check_device_name, check_frontend
from featstore.store.table import Settings, Table

log = logging.getLogger(__name__)
_SHORTEST_WINDOW, _LONGEST_WINDOW = 0.1, 600


def feature_names(features: Any) -> list[str]:
    """The names of one feature, of several, or of several in text with commas. A user's own become defined."""
    if isinstance(features, str):
        features = [name.strip() for name in features.split(",") if name.strip()]
    named: dict[str, Any] = {}
    for each in [features] if callable(features) else features or ():
        name = each if isinstance(each, str) and ":" not in each else define(each).name
        if named.setdefault(name, each) != each:
            raise UsageError(f"Two features are called '{name}'. Name them apart with featstore.feature(name=...).")
    return list(named)


@dataclass(frozen=True)
class Request:
    """``None`` means: as the store has it, or the default for a new store."""

    features: Sequence[str]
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
        for name in self.features:
            parameters_of(name)  # raises if there is no such feature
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
        """The features to compute: the requested ones, and those of the store whose code is at hand.

        ``source`` is what to blame for the sample rate.
        """
        # An interrupted build's staged recipes come last, and so prevail.
        columns = sorted(table.columns.values(), key=lambda column: column.staged)
        stored = {column.recipe.name: column.recipe for column in columns}
        names = [name for name, recipe in stored.items() if recipe.from_audio]
        for name in (stored.keys() - names) & {*self.features}:
            raise UsageError(f"The store's '{name}' came from from_arrays. Choose another name, or another --out.")
        names += [name for name in self.features or ([] if stored else DEFAULT_FEATURES) if name not in names]
        for name in self.params.keys() - names:
            raise UsageError(f"--set names '{name}', which is not being built. Add it with --features {name}.")
        recipes, left = [], []
        for name in names:
            try:
                given, inherited = self.params.get(name, {}), stored.get(name)
                recipes.append(
                    make_recipe(name, settings.sr, given, channel=settings.channel, source=source, stored=inherited)
                )
            except UnavailableError as error:
                left.append(name)
                if name in (*self.features, *self.params) or left == names:
                    raise
                log.warning("%s Until then, its values stay as they are.", error)
        return recipes
