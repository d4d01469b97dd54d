"""The methods of `Dataset` that write files."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from .. import _core
from .._arguments import choice, column_names, explains_ray_arguments, optional_integer, size_of
from .._backends import runnable
from .._plan.rank import rank_for
from .._plan.recipe import Constant, Planned
from .._report.progress import showing_job
from .._storage import Path, locate, path_list

Mode: TypeAlias = Literal["error", "overwrite", "append"]
TextCompression: TypeAlias = Literal["gzip", "zstd", "bz2", "lz4"] | None


def _text_compression(compression: TextCompression) -> str:
    name = compression.lower() if isinstance(compression, str) else compression
    choice("compression", name, ("gzip", "zstd", "bz2", "lz4", None))
    return name or ""


def _file_layout(
    partition_cols: str | Sequence[str] | None,
    target_file_size: int | str | None,
    max_rows_per_file: int | None,
) -> tuple[list[str], int, int]:
    columns = column_names("partition_cols", partition_cols or [])
    size = optional_integer("target_file_size", size_of("target_file_size", target_file_size), 1)
    return columns, size or 0, optional_integer("max_rows_per_file", max_rows_per_file, 1) or 0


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
        name = compression.lower() if isinstance(compression, str) else compression
        choice("compression", name, ("gzip", "zlib", None))
        sink = Constant("tfrecord_sink", (name or "", bool(raw)))
        layout = _file_layout(None, None, max_rows_per_file)
        self._write(sink, path, mode, storage_options, filesystem, *layout)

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
        sink = Constant("parquet_sink", ((compression or "").lower(),))
        layout = _file_layout(partition_cols, target_file_size, max_rows_per_file)
        self._write(sink, path, mode, storage_options, filesystem, *layout)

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
        if not isinstance(delimiter, str):
            raise TypeError(f"delimiter must be a string, not {delimiter!r}.")
        if null_value is not None and not isinstance(null_value, str):
            raise TypeError(f"null_value must be a string, not {null_value!r}.")
        packing = _text_compression(compression)
        sink = Constant(
            "csv_sink", (delimiter, bool(header), packing, null_value, bool(for_spreadsheet))
        )
        layout = _file_layout(partition_cols, target_file_size, max_rows_per_file)
        self._write(sink, path, mode, storage_options, filesystem, *layout)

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
        choice("non_finite", non_finite, ("raise", "null", "literal"))
        spelling = _core.NonFinite[non_finite.upper()]
        sink = Constant("json_sink", (_text_compression(compression), spelling))
        layout = _file_layout(partition_cols, target_file_size, max_rows_per_file)
        self._write(sink, path, mode, storage_options, filesystem, *layout)

    def _write(
        self,
        sink: Constant,
        path: Path,
        mode: Mode,
        storage_options: Mapping[str, Any] | None,
        filesystem: Any,
        partition_columns: Sequence[str],
        target_file_bytes: int,
        most_file_rows: int,
    ) -> None:
        choice("mode", mode, ("error", "overwrite", "append"))
        location = locate(path_list([path]), storage_options, filesystem)
        rank = rank_for(self._plan)
        with showing_job("writing", self._preferences.progress, self._stats):
            _core.write(
                runnable(self, (sink, location.portable, storage_options, filesystem)),
                rank,
                self._stats,
                sink.native(),
                location.storage,
                location.paths[0],
                _core.WriteMode[mode],
                partition_columns,
                target_file_bytes,
                most_file_rows,
            )
