"""The container: an uncompressed zip of one JSON document and the .npy arrays that it refers to."""

import io
import json
import math
import os
import secrets
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lmerpy.errors import ArgumentError, SavedFitError

FORMAT = "lmerpy fit"
VERSION = 2
_DOCUMENT = "fit.json"
_PLAIN_KINDS = "biufMm"
_ZIP64_BYTES = 2**30  # well short of the size that a plain zip entry cannot hold


class CodeNeededError(ArgumentError):
    """The fit uses functions, a link or a family of the user's, which were not passed again."""


def write(document: dict[str, Any], path: Path) -> None:
    """The file appears whole or not at all."""
    target = path.resolve()
    draft = target.with_name(f".lmerpy-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            _pack({"format": FORMAT, "version": VERSION, **document}, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # under the name that the user knows
    finally:
        with suppress(OSError):
            draft.unlink()


def _pack(document: dict[str, Any], file: BinaryIO) -> None:
    arrays: dict[str, np.ndarray] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            name = f"arrays/{len(arrays)}.npy"
            arrays[name] = value
            return {"$array": name}
        if isinstance(value, dict):
            return {key: plain(part) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [part if isinstance(part, str) else plain(part) for part in value]
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"$float": str(value)}
        return value

    text = json.dumps(plain(document), allow_nan=False)
    with zipfile.ZipFile(file, "w") as archive:  # a bare ZipInfo has no date, so equal fits give equal files
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=array.nbytes > _ZIP64_BYTES) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)


def read(file: BinaryIO) -> dict[str, Any]:
    """The document with its arrays in place. Nothing larger than the file is allocated."""
    if file.read(4) != b"PK\x03\x04":
        raise SavedFitError("It is not a fit that save() wrote. Check the path; pickles and R's files are not read.")
    size = file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        arrays: dict[str, np.ndarray] = {}

        def restored(entry: dict[str, Any]) -> Any:
            if "$array" not in entry:
                return float(entry["$float"]) if "$float" in entry else entry
            name = entry["$array"]
            if name not in arrays:
                arrays[name] = _array(_member(archive, name, size))
            return arrays[name]

        if sum(member.compress_size for member in archive.infolist()) > size:
            raise ValueError("its parts claim more bytes than it has")
        text = _member(archive, _DOCUMENT, size) if _DOCUMENT in archive.namelist() else b"{}"
        _check_version(json.loads(text))
        return json.loads(text, object_hook=restored)


def _check_version(document: Any) -> None:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise SavedFitError("It is a zip file, but not a fit that save() wrote. Check the path.")
    version = document["version"]
    if type(version) is not int or version < 1:
        raise ValueError("its version is no whole number")
    if version > VERSION:
        raise SavedFitError(f"It has version {version} of the format, and this release reads up to {VERSION}. Upgrade.")


def _member(archive: zipfile.ZipFile, name: str, size: int) -> bytes:
    member = archive.getinfo(name)
    if member.compress_type != zipfile.ZIP_STORED or not member.file_size == member.compress_size <= size:
        raise ValueError(f"{name} is compressed or claims a false size")
    return archive.read(member)


def _array(content: bytes) -> np.ndarray:
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, by_column, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in _PLAIN_KINDS or math.prod(shape) * dtype.itemsize != len(content) - stream.tell():
        raise ValueError("an array does not hold the numbers that it claims")
    flat = np.frombuffer(content, dtype, offset=stream.tell()).astype(dtype.newbyteorder("="))
    return flat.reshape(shape, order="F" if by_column else "C")


def shaped(value: Any, *shape: int, what: str) -> np.ndarray:
    """An entry of the document as floats, if it has the shape that the model needs."""
    if np.shape(value) != shape:
        raise ValueError(f"{what} has shape {np.shape(value)} where the model needs {shape}")
    return np.asarray(value, dtype=np.float64)
