"""The layouts of tables whose log says which files count."""

import pyarrow as pa
import pyarrow.parquet as pq

# The name in the message: a file of the log, and the folder that holds the partitions.
LAYOUTS = {
    "Delta": ("_delta_log/00000000000000000000.json", "."),
    "Iceberg": ("metadata/00002-5f1c.metadata.json", "data"),
    "Hudi": (".hoodie/hoodie.properties", "."),
}


def make_table(root, kind):
    """Returns the folder of its one partition, which has a stale file and a current one."""
    log, data = LAYOUTS[kind]
    partition = root / data / "year=2024" / "month=1"
    partition.mkdir(parents=True)
    (root / log).parent.mkdir()
    (root / log).write_text("{}")
    pq.write_table(pa.table({"id": [1, 2]}), partition / "part-stale.parquet")
    pq.write_table(pa.table({"id": [1]}), partition / "part-current.parquet")
    return partition


def ways_in(kind):
    """Paths below the folder that holds the table "t"."""
    data = "t/data" if kind == "Iceberg" else "t"
    folders = ["", "t", data, f"{data}/year=2024", f"{data}/year=2024/month=1"]
    globs = ["*", "**/*.parquet", f"*{data[1:]}/*/*/*.parquet", f"{data}/year=*"]
    return folders, [*globs, f"{data}/year=2024/month=1/*.parquet"]
