"""A folder of files such as images, or one of them. Each is one row of the model's only required input."""

import mimetypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unbatch_client.errors import InvalidArgument
from unbatch_client.files.source import Record, Source
from unbatch_client.metadata import ModelMetadata
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.media import is_media_type

NAME_COLUMN = "file"


class Folder(Source):
    noun = "file"

    def __init__(self, path: Path, model: ModelMetadata, keep: Sequence[str]) -> None:
        inputs = model.inputs
        required = [inputs[name] for name in model.main_inputs]
        if len(required) != 1 or not required[0].datatype.is_string:
            raise InvalidArgument(
                "Each file is one row, which needs a model with one bytes or str input, "
                f'but {model.name!r} takes {inputs}. Use JSON Lines, with {{"b64": ...}} for a file.'
            )
        if set(keep) - {NAME_COLUMN}:
            raise InvalidArgument(f"Files have only the column {NAME_COLUMN!r}, which is always kept.")
        self._model, self._input = model, required[0].name
        self._root = path if path.is_dir() else path.parent
        self._paths, others = _sort_files(path) if path.is_dir() else ([path], [])
        self.skipped = {f"*{other.suffix}" if other.suffix else other.name for other in others}
        self.records = ((str(each.relative_to(self._root)), each) for each in self._paths)

    def arrays(self, records: Sequence[Record]) -> dict[str, Array]:
        try:
            return self._model.arrays({self._input: [path.read_bytes() for _, path in records]})
        except OSError as error:
            raise InvalidArgument(f"It can't be read: {error.strerror}.") from None

    def kept(self, records: Sequence[Record]) -> dict[str, list[Any]]:
        return {NAME_COLUMN: [name for name, _ in records]}

    def size_in_bytes(self, record: Record) -> int:
        path: Path = record[1]
        return path.stat().st_size if path.exists() else 0

    def total_rows(self, rows_read: int) -> int:
        return len(self._paths)


def is_media_file(path: Path) -> bool:
    # Python knows these only from 3.13.
    return path.suffix.lower() in (".webp", ".flac", ".ogg", ".m4a", ".mkv") or is_media_type(
        mimetypes.guess_type(path.name)[0] or ""
    )


def _sort_files(folder: Path) -> tuple[list[Path], list[Path]]:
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
