"""Published figures on the DCASE 2020 Task 2 development set, and whether some stores are that set."""

from collections.abc import Sequence

from featstore import Store
from train.runs import dcase

# AUC and pAUC. The first two are from Hoang et al. (2021).
_FIGURES = {
    "published: baseline autoencoder": (0.7351, 0.5966),
    "published: FC U-Net": (0.8338, 0.6451),
    "published: STgram-MFN": (0.9236, 0.8634),
    "published: Noisy-ArcMix": (0.9465, 0.8931),
}
_DEVELOPMENT_IDS = {
    "ToyCar": (1, 2, 3, 4),
    "ToyConveyor": (1, 2, 3),
    **dict.fromkeys(("fan", "pump", "slider", "valve"), (0, 2, 4, 6)),
}
_FEWEST_PER_ID = 400  # the set has about 1,000 training clips per ID


def _is_whole(store: Store) -> bool:
    """The additional training set may be there too: its IDs have no labelled test clips."""
    tested = sorted({clip.id for clip in store.clips(split="test") if clip.label})
    expected = [f"id_{number:02d}" for number in _DEVELOPMENT_IDS[store.machine]]
    return tested == expected and all(len(store.clips(id=id_, split="train")) >= _FEWEST_PER_ID for id_ in tested)


def beside(stores: Sequence[Store]) -> tuple[dict[str, tuple[float, float]], list[str]]:
    """The figures to set beside a run on DCASE 2020's six machines, and what to say of them."""
    if {store.machine for store in stores} != set(_DEVELOPMENT_IDS) or any(s.layout != dcase.LAYOUT for s in stores):
        return {}, []
    if all(map(_is_whole, stores)):
        return _FIGURES, [
            "The published autoencoder and FC U-Net follow the protocol of --paper. STgram-MFN and Noisy-ArcMix "
            "learn as arcface does, but with other networks, and from the additional training set too."
        ]
    return _FIGURES, [
        "These stores are not the DCASE 2020 development set: they have other IDs, or far fewer clips. "
        "The published figures are for that set, and cannot be compared with these."
    ]
