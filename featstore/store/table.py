"""The commit record: everything that a store says about itself, kept in its root ``zarr.json``."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from featstore.datasets.recording import Label, Split
from featstore.errors import StoreError
from featstore.features.feature import Channel
from featstore.features.recipes import Recipe
from featstore.store import chunks
from featstore.store.chunks import Extent

FORMAT_VERSION = 1
RECORD = "zarr.json"
DRAFTS = ".drafts"  # the folder in which Dask workers write, during a build


class Clip(NamedTuple):
    """One row of a store's table: a recording, or a window of a long one."""

    id: str
    path: str  # below the root
    label: Label | None
    split: Split
    group: str  # normal clips that share a group are never divided between training and validation or test
    snr: int | None = None
    domain: str | None = None
    attributes: str | None = None
    start: float = 0.0  # seconds into the file
    end: float = 0.0
    window: int | None = None  # None for a whole file
    silent: bool = False
    archived: bool = False  # its audio was gone at the last build
    content: str = ""  # a hash of the samples: with the recipe, the key of its values
    stamp: str | None = None  # of the file when it was read; None until all its windows are stored
    listed_split: Split | None = None  # the split, if the layout gave it


ValueKey = tuple[str, str]  # a clip's ID and content
_EXTENT_COLUMNS = ("start", "rows", "checksum")


@dataclass
class Column:
    """One feature's values: an array of the same name in each ID's group."""

    recipe: Recipe
    width: int = 0  # 0 until the first value
    chunk_rows: int = 0
    staged: bool = False  # still being filled, and hidden from readers
    extents: dict[ValueKey, Extent] = field(default_factory=dict)

    def ends(self) -> dict[str, int]:
        """The row after the last value, per ID."""
        ends: dict[str, int] = {}
        for (id_, _), (start, rows, _) in self.extents.items():
            if start + rows > ends.get(id_, 0):
                ends[id_] = start + rows
        return ends

    def metadata(self, array: str, rows: int) -> dict[str, Any]:
        return chunks.array_metadata(array, (rows, self.width), self.chunk_rows, {"recipe": asdict(self.recipe)})


@dataclass(frozen=True)
class Settings:
    """How recordings become clips. A later build inherits them."""

    sr: int = 0
    resample: bool = False  # False: every file must already be at ``sr``
    channel: Channel = 0
    window: float | None = None
    group: str | None = None


@dataclass
class Table:
    machine: str
    layout: str
    roots: list[str] = field(default_factory=list)  # where builds found the audio, the latest last
    settings: Settings = field(default_factory=Settings)
    columns: dict[str, Column] = field(default_factory=dict)  # by array name
    clips: list[Clip] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)  # chunks that await repair

    def arrays(self) -> dict[str, str]:
        """The array that holds each feature for readers."""
        return {column.recipe.name: array for array, column in self.columns.items() if not column.staged}

    def to_json(self) -> bytes:
        cells: dict[str, Any] = dict.fromkeys(Clip._fields, ())
        cells.update(zip(Clip._fields, zip(*self.clips, strict=True), strict=False))
        keys = list(zip(cells["id"], cells["content"], strict=True))
        features = {}
        nodes = {id_: chunks.group_metadata({}) for id_ in sorted(set(cells["id"]))}
        for array, column in self.columns.items():
            layout = {"width": column.width, "chunk_rows": column.chunk_rows, "staged": column.staged}
            features[array] = {"recipe": asdict(column.recipe), **layout}
            extents = [column.extents.get(key, (None, None, None)) for key in keys]
            for position, name in enumerate(_EXTENT_COLUMNS):
                cells[f"{array}_{name}"] = [extent[position] for extent in extents]
            for id_, end in sorted(column.ends().items()):
                if id_ in nodes:
                    nodes[f"{id_}/{array}"] = column.metadata(array, end)
        attributes = {
            "featstore_format": FORMAT_VERSION,
            "machine": self.machine,
            "layout": self.layout,
            "roots": self.roots,
            "settings": asdict(self.settings),
            "features": features,
            "damaged": self.damaged,
            "clips": cells,
        }
        # Being part of the record, the consolidated metadata cannot go stale.
        consolidated = {"kind": "inline", "must_understand": False, "metadata": dict(sorted(nodes.items()))}
        document = {**chunks.group_metadata(attributes), "consolidated_metadata": consolidated}
        return json.dumps(document, separators=(",", ":")).encode()

    @classmethod
    def from_json(cls, data: bytes, location: str) -> "Table":
        try:
            attributes = json.loads(data).get("attributes", {})
            version = attributes.get("featstore_format")
            if version is None and ".zarr/" in location:
                raise StoreError(
                    f"{location} is a part of a store. Name the whole: {location.rpartition('.zarr/')[0]}.zarr"
                )
            if version is None:
                raise StoreError(f"{location} is Zarr, but featstore did not write it. Choose another location.")
            if version != FORMAT_VERSION:
                raise StoreError(f"{location} has format {version}, which needs a newer featstore. Upgrade it.")
            cells = attributes["clips"]
            keys = list(zip(cells["id"], cells["content"], strict=True))
            columns = {}
            for array, feature in attributes["features"].items():
                extents = zip(*(cells[f"{array}_{name}"] for name in _EXTENT_COLUMNS), strict=True)
                held = {key: extent for key, extent in zip(keys, extents, strict=True) if extent[0] is not None}
                columns[array] = Column(Recipe(**feature.pop("recipe")), **feature, extents=held)
            clips = list(map(Clip._make, zip(*(cells[name] for name in Clip._fields), strict=True)))
            about = (attributes[name] for name in ("machine", "layout", "roots"))
            return cls(*about, Settings(**attributes["settings"]), columns, clips, attributes["damaged"])  # type: ignore[call-arg]
        except (ValueError, KeyError, TypeError, AttributeError):
            raise StoreError(
                f"{location}/{RECORD} is damaged. Restore it, or delete the store and build again."
            ) from None
