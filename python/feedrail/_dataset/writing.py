"""The methods of `Dataset` that write files."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from .. import _core
from .._arguments import (
    arguments_of,
    column_names,
    explains_ray_arguments,
    size_of,
)
from .._backends import runnable
from .._plan.planned import Planned
from .._plan.rank import rank_for
from .._report.progress import showing_job
from .._storage import Path, locate, path_list

Mode: TypeAlias = Literal["error", "overwrite", "append"]
TextCompression: TypeAlias = Literal["gzip", "zstd", "bz2", "lz4"] | None


class Writable(Planned):
    @explains_ray_arguments
    def write_tfrecords(
        self,
        path: Path,
        *,
        compression: Literal["gzip", "zlib"] | None = None,
        raw: bool = False,
        max_rows_per_file: int | None = None,
        mode: Mode = "error",
        storage_options: Mapping[str, Any] | None = None,
        filesystem: Any = None,
    ) -> None:
        """Writes an Example for each row, as files in the folder `path`.

        Readers see all of the files or none: an interrupted write leaves no data behind.

        Args:
            compression: "gzip", "zlib" or None.
            raw: Write the values of the one binary column as the payloads.
            max_rows_per_file: Without it, a file takes 32 MiB of decoded rows.
            mode: For a folder that holds data: "error" raises FileExistsError, "append" adds to
                it, and "overwrite" removes it once the new data is complete.
            storage_options, filesystem: As for the readers.
        """
        self._write("write_tfrecords", **arguments_of(Writable.write_tfrecords, locals()))

    @explains_ray_arguments
    def write_parquet(
        self,
        path: Path,
        *,
        partition_cols: str | Sequence[str] | None = None,
        compression: str | None = "snappy",
        target_file_size: int | str | None = None,
        max_rows_per_file: int | None = None,
        mode: Mode = "error",
        storage_options: Mapping[str, Any] | None = None,
        filesystem: Any = None,
    ) -> None:
        """Writes Parquet files in the folder `path`. See `write_tfrecords` for the rest.

        Args:
            partition_cols: Columns whose values name Hive-style folders ("year=2024").
            compression: "snappy", "zstd", "gzip", "brotli", "lz4" or None.
            target_file_size: The size on disk to aim for, in bytes or as "256MiB".
            max_rows_per_file: With neither bound, a file takes 32 MiB of decoded rows.
        """
        compression = compression or None
        self._write("write_parquet", **arguments_of(Writable.write_parquet, locals()))

    @explains_ray_arguments
    def write_csv(
        self,
        path: Path,
        *,
        delimiter: str = ",",
        header: bool = True,
        null_value: str | None = None,
        for_spreadsheet: bool = False,
        compression: TextCompression = None,
        partition_cols: str | Sequence[str] | None = None,
        target_file_size: int | str | None = None,
        max_rows_per_file: int | None = None,
        mode: Mode = "error",
        storage_options: Mapping[str, Any] | None = None,
        filesystem: Any = None,
    ) -> None:
        """Writes UTF-8 CSV files in the folder `path`. See `write_parquet` for the rest.

        A list or struct is written as JSON. What would not read back as it was raises.

        Args:
            delimiter: One character.
            header: Begin each file with the column names.
            null_value: What stands for null, such as "NA". By default an empty field does.
            for_spreadsheet: Put an apostrophe before any text that a spreadsheet could run as a
                formula. Programs then read that text with the apostrophe.
            compression: "gzip", "zstd", "bz2", "lz4" or None.
        """
        self._write("write_csv", **arguments_of(Writable.write_csv, locals()))

    @explains_ray_arguments
    def write_json(
        self,
        path: Path,
        *,
        non_finite: Literal["raise", "null", "literal"] = "raise",
        compression: TextCompression = None,
        partition_cols: str | Sequence[str] | None = None,
        target_file_size: int | str | None = None,
        max_rows_per_file: int | None = None,
        mode: Mode = "error",
        storage_options: Mapping[str, Any] | None = None,
        filesystem: Any = None,
    ) -> None:
        """Writes JSON Lines files in the folder `path`. See `write_csv` for the rest.

        Args:
            non_finite: For NaN and infinity, which JSON lacks: "raise", write "null" in their
                place, or write them as Python's "literal" words, which strict parsers refuse.
        """
        self._write("write_json", **arguments_of(Writable.write_json, locals()))

    def _write(
        self,
        writer: str,
        path: Path,
        mode: Mode,
        storage_options: Mapping[str, Any] | None,
        filesystem: Any,
        max_rows_per_file: int | None,
        partition_cols: str | Sequence[str] | None = None,
        target_file_size: int | str | None = None,
        **options: Any,
    ) -> None:
        """`options` are those of the format whose method is `writer`."""
        sink = _core.sink(writer, options)
        layout = {
            "mode": mode,
            "partition_cols": column_names("partition_cols", partition_cols or []),
            "target_file_size": size_of("target_file_size", target_file_size),
            "max_rows_per_file": max_rows_per_file,
        }
        location = locate(path_list([path]), storage_options, filesystem)
        rank = rank_for(self._plan)
        with showing_job("writing", self._preferences.progress, self._stats):
            _core.write(
                runnable(self, ((writer, options), location.portable, storage_options, filesystem)),
                rank,
                self._stats,
                sink,
                location.storage,
                location.paths[0],
                layout,
            )
