"""``featstore.remove``: taking features out of a store."""

import os

from featstore.errors import StoreError, UsageError
from featstore.store import upkeep
from featstore.store.reader import Store
from featstore.store.table import Table
from featstore.store.writer import writing


def remove(location: str | os.PathLike[str], *features: str) -> Store:
    """Delete the values of ``features``, and stop later builds from computing them. Returns the store that is left.

    Raises:
        UsageError: No feature is named, or every one that the store has.
        StoreError: There is no such store, or it lacks one of the features.
    """
    if not features:
        raise UsageError("Name at least one feature to remove.")
    Store(location)  # raises if there is none, before a lock is made for it
    with writing(location, Table("", "")) as writer:
        table = writer.table
        held = dict.fromkeys(column.recipe.name for column in table.columns.values())  # hidden ones too
        if unknown := [name for name in features if name not in held]:
            raise StoreError(f"{writer.path} has no feature '{unknown[0]}'; it has {', '.join(held)}.")
        if table.arrays().keys() <= set(features):
            raise UsageError(f"That would leave {writer.path} without any feature. Delete the whole store instead.")
        table.columns = {array: c for array, c in table.columns.items() if c.recipe.name not in features}
        upkeep.find_damage(writer)  # after a commit, no timestamp would show it
        writer.commit()
        upkeep.sweep(writer)
    return Store(writer.path)
