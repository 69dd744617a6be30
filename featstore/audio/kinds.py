"""What kind of file something is, by its name and its first bytes."""

import re
from collections.abc import Callable

_EXTENSIONS = {
    "audio": "wav wave bwf rf64 w64 flac ogg oga opus mp2 mp3 aif aiff aifc au caf m4a m4b aac ac3 wma amr awb mka "
    "weba wv ape 3gp 3gpp 3ga 3g2 mp4 m4v mov mkv webm avi wmv asf flv mpg mpeg mts m2ts ogv",
    "zip": "zip",
    "archive": "tar tar.gz tgz tar.bz2 tbz2 tar.xz txz tar.zst 7z rar",
    "raw": "pcm raw ulaw alaw",
    "ignored": "bak old orig tmp part partial crdownload",
    "document": "txt md csv tsv json xml html log ini db lnk pdf doc docx xls xlsx ppt pptx odt ods odp "
    "jpg jpeg png gif bmp tif tiff webp heic heif avif ico psd dng cr3 pyc pt onnx safetensors",
}
_KINDS = {extension: kind for kind, extensions in _EXTENSIONS.items() for extension in extensions.split()}
_AUDIO = re.compile(
    rb"(RIFF|RIFX|RF64|BW64)....(WAVE|AVI )|riff.\x91|FORM....AIF|fLaC|OggS|caff\0|\.snd\0|NIST_1A|wvpk|#!AMR|FLV\x01"
    rb"|ID3[\x02-\x04]|\xff[\xe2\xe3\xf0-\xf5\xf8-\xfd]"  # MP3, or bare AAC
    rb"|\0\0..ftyp(?!hei|mif1|avif|crx)|\x1aE\xdf\xa3|0&\xb2u"  # MP4 that is no picture, Matroska, ASF
    rb"|\0\0\x01\xba|G@[\0\x11].{185}G",  # MPEG's program and transport streams
    re.DOTALL,
)
_HEAD = 512

UNSUPPORTED = {
    "zip": "is an archive inside an archive. Unpack the outer one",
    "archive": "is an archive, but only zip is read in place. Unpack it, and move it out of the folder",
    "raw": "is raw audio, with no header to give its rate. Convert it to WAV",
}


def by_name(name: str) -> str:
    """A key of ``_EXTENSIONS``, or "unknown"."""
    extensions = name.lower().split(".")[1:]
    kind = _KINDS.get(".".join(extensions[-2:])) or _KINDS.get("".join(extensions[-1:]), "unknown")
    hidden = name.startswith("._") or (name.startswith(".") and kind not in ("audio", "zip"))
    return "ignored" if hidden or name.endswith("~") else kind


def identify(name: str, read_head: Callable[[int], bytes | None]) -> str:
    """As ``by_name``, but audio under any other name is recognised, and any text is a "document"."""
    if (kind := by_name(name)) in ("audio", "zip", "ignored") or (head := read_head(_HEAD)) is None:
        return kind
    if _AUDIO.match(head):
        return "audio"
    text = head.decode("utf-16" if head.startswith(b"\xff\xfe") and b"\n\0" in head else "utf-8", "replace")
    return kind if re.search("[\0-\x08\ufffd]", text[:-1]) else "document"  # the last character may be cut in two
