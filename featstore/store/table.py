"""The commit record: everything that a store says about itself, kept in its root ``zarr.json``."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from featstore.datasets.recording import Clip
from featstore.errors import StoreError
from featstore.features.feature import Channel
from featstore.features.recipes import Recipe
from featstore.store import chunks
from featstore.store.chunks import Extent

FORMAT_VERSION = 2
RECORD = "zarr.json"
ARRAYS = "arrays"  # the layout of a store that from_arrays has made
DRAFTS = ".drafts"  # the folder in which workers write, during a build
ValueKey = tuple[str, str]  # a clip's ID and content
_PLAIN = ("machine", "layout", "roots", "damaged", "unfinished")  # attributes that are stored as they are
_EXTENT_COLUMNS = ("start", "rows", "checksum")


def check_shape(feature: str, shape: tuple[int, ...], first: tuple[int, ...]) -> None:
    if (len(shape), shape[-1]) != (len(first), first[-1]):
        usual = f"vectors of {first[-1]} values" if len(first) == 1 else f"frames of {first[-1]} bins"
        raise StoreError(
            f"'{feature}' has {usual}, but one clip's value has shape {shape}. "
            "Only the number of frames may differ between clips, and frames come before bins."
        )


@dataclass
class Column:
    """One feature's values: an array of the same name in each ID's group."""

    recipe: Recipe
    width: int = 0  # 0 until the first value
    chunk_rows: int = 0
    staged: bool = False  # still being filled, and hidden from readers
    extents: dict[ValueKey, Extent] = field(default_factory=dict)

    def admit(self, shape: tuple[int, ...]) -> None:
        """The first value decides the width, and whether values are vectors. All others must agree."""
        if not self.width:
            self.width, self.chunk_rows = shape[-1], chunks.rows_per_chunk(shape[-1])
            self.recipe = replace(self.recipe, vector=len(shape) == 1)
        check_shape(self.recipe.name, shape, (self.width,) if self.recipe.vector else (0, self.width))

    def ends(self) -> dict[str, int]:
        """The row after the last value, per ID."""
        ends: dict[str, int] = {}
        for (id_, _), (start, rows, _) in self.extents.items():
            if start + rows > ends.get(id_, 0):
                ends[id_] = start + rows
        return ends

    def metadata(self, array: str, rows: int) -> dict[str, Any]:
        return chunks.array_metadata(array, rows, (self.chunk_rows, self.width), {"recipe": asdict(self.recipe)})


@dataclass(frozen=True)
class Settings:
    """How recordings become clips. A later build inherits them."""

    sr: int = 0
    resample: bool = False  # False: every file must already be at ``sr``
    channel: Channel = 0
    window: float | None = None
    group: str | None = None
    lowest_sr: int = 0  # of the recordings, before any resampling; 0 if it is not known


@dataclass
class Table:
    machine: str
    layout: str
    roots: list[str] = field(default_factory=list)  # where builds found the audio, the latest last
    settings: Settings = field(default_factory=Settings)
    columns: dict[str, Column] = field(default_factory=dict)  # by array name
    clips: list[Clip] = field(default_factory=list)
    set_aside: list[Clip] = field(default_factory=list)  # their audio is gone; their values are kept but not used
    damaged: list[str] = field(default_factory=list)  # chunks that await repair
    unfinished: bool = False  # a build is running, or was interrupted
    foreign: dict[str, Any] = field(default_factory=dict)  # attributes that a user has added

    def arrays(self) -> dict[str, str]:
        """The array that holds each feature for readers."""
        return {column.recipe.name: array for array, column in self.columns.items() if not column.staged}

    def array_of(self, recipe: Recipe) -> str | None:
        return next((array for array, column in self.columns.items() if column.recipe == recipe), None)

    def _cells(self, clips: list[Clip]) -> dict[str, Any]:
        cells: dict[str, Any] = dict.fromkeys(Clip._fields, ())
        cells.update(zip(Clip._fields, zip(*clips, strict=True), strict=False))
        keys = list(zip(cells["id"], cells["content"], strict=True))
        for array, column in self.columns.items():
            extents = [column.extents.get(key, (None, None, None)) for key in keys]
            for position, name in enumerate(_EXTENT_COLUMNS):
                cells[f"{array}_{name}"] = [extent[position] for extent in extents]
        return cells

    def _clips(self, cells: dict[str, Any]) -> list[Clip]:
        """The reverse of ``_cells``. It enters the clips' extents into the columns."""
        keys = list(zip(cells["id"], cells["content"], strict=True))
        for array, column in self.columns.items():
            extents = zip(*(cells[f"{array}_{name}"] for name in _EXTENT_COLUMNS), strict=True)
            column.extents.update({key: at for key, at in zip(keys, extents, strict=True) if at[0] is not None})
        return list(map(Clip._make, zip(*(cells[name] for name in Clip._fields), strict=True)))

    def to_json(self) -> bytes:
        features = {}
        nodes = {id_: chunks.group_metadata({}) for id_ in {clip.id for clip in self.clips + self.set_aside}}
        for array, column in self.columns.items():
            layout = {"width": column.width, "chunk_rows": column.chunk_rows, "staged": column.staged}
            features[array] = {"recipe": asdict(column.recipe), **layout}
            nodes |= {
                f"{id_}/{array}": column.metadata(array, end) for id_, end in column.ends().items() if id_ in nodes
            }
        attributes = {
            "featstore_format": FORMAT_VERSION,
            **{name: getattr(self, name) for name in _PLAIN},
            "settings": asdict(self.settings),
            "features": features,
            "clips": self._cells(self.clips),
            "set_aside": self._cells(self.set_aside),
            **self.foreign,
        }
        # Being part of the record, the consolidated metadata cannot go stale.
        consolidated = {"kind": "inline", "must_understand": False, "metadata": dict(sorted(nodes.items()))}
        document = {**chunks.group_metadata(attributes), "consolidated_metadata": consolidated}
        return json.dumps(document, separators=(",", ":")).encode()

    @classmethod
    def from_json(cls, data: bytes, location: str) -> "Table":
        try:
            document = json.loads(data)
            attributes = document.get("attributes", {})
            _upgrade(attributes, location)
            table = cls(
                **{name: attributes.pop(name) for name in _PLAIN}, settings=Settings(**attributes.pop("settings"))
            )
            for array, about in attributes.pop("features").items():
                table.columns[array] = Column(Recipe(**about.pop("recipe")), **about)
            table.clips, table.set_aside = (table._clips(attributes.pop(name)) for name in ("clips", "set_aside"))
            table.foreign = attributes
            return table
        except (ValueError, KeyError, TypeError, AttributeError):
            raise StoreError(
                f"{location}/{RECORD} is damaged. Restore it, or delete the store and build again."
            ) from None


def _upgrade(attributes: dict[str, Any], location: str) -> None:
    """Bring a record's attributes to the current format, in place."""
    version = attributes.pop("featstore_format", None)
    if version is None and ".zarr/" in location:
        raise StoreError(f"{location} is a part of a store. Name the whole: {location.rpartition('.zarr/')[0]}.zarr")
    if version is None:
        raise StoreError(f"{location} is Zarr, but featstore did not write it. Choose another location.")
    if version not in (1, FORMAT_VERSION):
        raise StoreError(f"{location} has format {version}, which needs a newer featstore. Upgrade it.")
    if version == 1:
        cells, settings = attributes["clips"], attributes["settings"]
        cells["source"] = [None] * len(cells["id"])
        cells["sr"] = [None if settings["resample"] else settings["sr"] or None] * len(cells["id"])
        attributes["set_aside"] = dict.fromkeys(cells, ())
        attributes["unfinished"] = any(feature["staged"] for feature in attributes["features"].values())
