"""What a plan needs to know about the files themselves: their headers and, for a few decisions, their audio."""

from collections.abc import Container, Generator, Iterable, Sequence
from contextlib import closing
from functools import partial

from featstore.audio.decode import decode, header
from featstore.compute.clips import ClipFeatures, ClipPipeline
from featstore.datasets.recording import Clip, Recording
from featstore.errors import FeatstoreError, UsageError
from featstore.pipeline.inventory import Name, describe, name_of
from featstore.store.table import Settings


def read_clips(
    recordings: Sequence[Recording], window: float | None, pipeline: ClipPipeline | None = None
) -> Generator[tuple[Recording, ClipFeatures], None, None]:
    """Each clip of the recordings, with its recording. Without a ``pipeline``, no features are computed."""
    pipeline, position = pipeline or ClipPipeline([], 0, "cpu"), 0
    with closing(pipeline.run((r.path, partial(decode, r.files, window)) for r in recordings)) as clips:
        for clip in clips:
            yield recordings[position], clip
            position += clip.last


def clips_of(recordings: Sequence[Recording], window: float | None) -> dict[Name, list[Clip]]:
    """The clips of those recordings that can be read."""
    found, windows = {}, []
    for recording, clip in read_clips(recordings, window):
        windows.append(clip)
        if clip.last and not clip.problem:
            found[name_of(recording)] = describe(recording, windows, recording.files[0].stamp, Settings())
        windows = [] if clip.last else windows
    return found


def holds_any(recordings: Sequence[Recording], window: float | None, contents: Container[str]) -> bool:
    return any(clip.content in contents and not clip.silent for _, clip in read_clips(recordings, window))


def check_channel(recordings: Iterable[Recording], channel: int) -> None:
    """A channel that no recording has is a mistake in the option, not in each file."""
    most = 0
    for recording in recordings:
        most = max(most, sum(about[1] for about in map(header, recording.files) if about))
        if most > channel:
            return
    if most:
        raise UsageError(f"--channel is {channel}, but the recordings have {most} channel(s), counted from 0.")


def common_rate(recordings: Iterable[Recording], stored: int | None) -> tuple[int | None, str]:
    """The one rate of ``recordings``, which must equal ``stored`` if that is given, and a file that has it."""
    rate, example = stored, "The rest of the store"
    for recording in recordings:
        if not (about := header(recording.files[0])):
            continue  # reported when it is decoded
        if rate is None:
            rate, example = about[0], str(recording.files[0])
        elif about[0] != rate:
            raise FeatstoreError(
                f"{example} is {rate} Hz, but {recording.files[0]} is {about[0]} Hz. "
                f"One machine needs one rate: resample with --sr {stored or min(rate, about[0])}."
            )
    return rate, example
