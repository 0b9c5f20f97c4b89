"""Write containers with other people's libraries, as users would."""

import io
import json
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq


def tar_bytes(members, mode="w", **options):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode, **options) as archive:
        for name, data in members:
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(data), 1.5  # a fraction gives each a PAX header, as WebDataset's writer does
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def write_tar(path, members, mode="w", **options):
    path.write_bytes(tar_bytes(members, mode, **options))
    return path


def write_zip(path, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members:
            archive.writestr(name, data)
    return path


def hub_table(images, labels, names, **others):
    """As Hugging Face's `datasets` lays it out."""
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": names}}
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    cells = pa.array([each if isinstance(each, dict | None) else {"bytes": each} for each in images], kind)
    table = pa.table({"image": cells, "label": labels, **others})
    return table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})


def write_parquet(path, table, **options):
    pq.write_table(table, path, **{"compression": "none", "use_dictionary": False, **options})
    return path


def write_arrow(path, table, new=pa.ipc.new_stream, **options):
    with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=5)
    return path
