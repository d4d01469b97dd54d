"""Reading whole files, images, WebDataset shards and NumPy files."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from .._arguments import column_names, explains_ray_arguments
from .._dataset import Dataset
from .._errors import UsageError
from .._storage import Files, Paths, path_list
from .file_names import expand_ranges
from .files import read_files


def _distinct(name: str, values: str | Iterable[str] | None) -> list[str] | None:
    if values is None:
        return None
    names = column_names(name, values)
    if not names or len(set(names)) < len(names):
        raise UsageError(f"{name} must name one or more, each once, not {names}.")
    return names


@explains_ray_arguments
def read_binary_files(
    paths: Paths,
    *,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
    include_paths: bool = False,
    include_row_ids: bool = False,
    on_error: Literal["raise", "skip"] = "raise",
    max_errors: int | None = 100,
    override_num_blocks: int | None = None,
) -> Dataset:
    """Reads a row for each file, with its content as it is stored in the column `bytes`.

    The arguments are those of `read_tfrecords`. Any content will do, so nothing is ever skipped.
    """
    return read_files(read_binary_files, locals())


@explains_ray_arguments
def read_images(
    paths: Paths,
    *,
    size: tuple[int, int] | None = None,
    mode: str | None = None,
    labels: bool | Sequence[str] = False,
    concurrency: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
    include_paths: bool = False,
    include_row_ids: bool = False,
    on_error: Literal["raise", "skip"] = "raise",
    max_errors: int | None = 100,
    override_num_blocks: int | None = None,
) -> Dataset:
    """Reads a row for each image file, with its pixels in the column `image`. Needs Pillow.

    Args:
        paths: A file, folder or glob, or a list of them. Other files beside the images are
            passed over, by their extension.
        size, mode, concurrency: See `Dataset.decode_images`.
        labels: True takes each folder in `paths` as a class: `label` is its number among the
            sorted names, empty folders included, and `label_name` its name. A list of the names
            fixes the numbers.
        on_error: "skip" drops a bad image, warns and counts, up to `max_errors` times.

    The other arguments are those of `read_tfrecords`.
    """
    if isinstance(labels, str):
        raise TypeError(f"labels must be True or a list of class names, not {labels!r}.")
    classes = ([] if labels else None) if isinstance(labels, bool) else _distinct("labels", labels)
    encoded = Dataset._make(
        "read",
        reader="read_images",
        files=Files(paths, storage_options, filesystem, classes=classes is not None),
        labels=classes,
        include_paths=include_paths,
        include_row_ids=include_row_ids,
        override_num_blocks=override_num_blocks,
    )
    return encoded.decode_images(
        size=size, mode=mode, concurrency=concurrency, on_error=on_error, max_errors=max_errors
    )


@explains_ray_arguments
def read_webdataset(
    paths: Paths,
    *,
    suffixes: Sequence[str] | None = None,
    decode: bool = True,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
    include_paths: bool = False,
    include_row_ids: bool = False,
    on_error: Literal["raise", "skip"] = "raise",
    max_errors: int | None = 100,
    override_num_blocks: int | None = None,
) -> Dataset:
    """Reads a row for each sample in plain or compressed tar shards.

    The columns are `__key__`, one for each suffix ("0001.jpg" gives `jpg`), and `__url__`. A
    member that a sample lacks is null. Images stay bytes: see `Dataset.decode_images`.

    Args:
        paths: A file, folder or glob, or a list of them. "train-{000..127}.tar" is expanded.
        suffixes: The members to read. By default those found at the start of some of the shards.
        decode: Give `cls` as integers, and `txt` and `json` as strings. Otherwise all is bytes.
        on_error: "skip" drops a bad sample, or the rest of a shard whose headers are lost, warns
            and counts, up to `max_errors` times.

    The other arguments are those of `read_tfrecords`.
    """
    paths = [each for path in path_list(paths) for each in expand_ranges(path)]
    suffixes = _distinct("suffixes", suffixes)
    return read_files(read_webdataset, locals())


@explains_ray_arguments
def read_numpy(
    paths: Paths,
    *,
    arrays: Sequence[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
    include_paths: bool = False,
    include_row_ids: bool = False,
    on_error: Literal["raise", "skip"] = "raise",
    max_errors: int | None = 100,
    override_num_blocks: int | None = None,
) -> Dataset:
    """Reads a row for each index of the first axis of the arrays in .npy or .npz files.

    A .npy file gives the column `data`, a .npz file a column for each array, and a structured
    array one for each field. Nothing is ever unpickled.

    Args:
        paths: A file, folder or glob, or a list of them. Files may differ in their first axis.
        arrays: The arrays to read from .npz files, which must have the same length.
        on_error: "skip" drops the rest of a damaged file, warns and counts, up to `max_errors`
            times.

    The other arguments are those of `read_tfrecords`.
    """
    arrays = _distinct("arrays", arrays)
    return read_files(read_numpy, locals())
