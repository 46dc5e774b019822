"""Which files of a folder are inputs."""

import mimetypes
from pathlib import Path

from unbatch_client.wire.media import is_media_type


def is_media_file(path: Path) -> bool:
    # Python knows these only from 3.13.
    return path.suffix.lower() in (".webp", ".flac", ".ogg", ".m4a", ".mkv") or is_media_type(
        mimetypes.guess_type(path.name)[0] or ""
    )


def sort_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """The inputs at any depth, by name, and the other files. Hidden ones are in neither.

    Images and sound come with notes and labels, so where there are media files, only they are inputs.
    """
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    media, others = list(filter(is_media_file, files)), [path for path in files if not is_media_file(path)]
    return (media, others) if media else (others, [])
