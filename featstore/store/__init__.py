"""The Zarr store: its table, its chunks, reading and writing. docs/store.md describes the format."""
