from featstore import FeatstoreError


class TrainError(FeatstoreError):
    """A run cannot be made from this store, or into this folder."""
