"""Opens a file of variants, in whichever format it is."""

import dataclasses
import gzip
import io
import statistics
import zlib
from pathlib import Path

from ptxscope.errors import PtxscopeError
from ptxscope.support.files import MAX_TEXT_BYTES, decode, read_bytes
from ptxscope.support.words import plural
from ptxscope.sweeps.variants import tables, tuners
from ptxscope.sweeps.variants.listing import Variant, VariantList
from ptxscope.sweeps.variants.vocabulary import Vocabulary

_GZIP_MARK = b"\x1f\x8b"


def read(path: Path, vocabulary: Vocabulary) -> VariantList:
    """A variant that is listed several times is given once, with its median time."""
    data = read_bytes(path)
    text = decode(_unzipped(data, path) if data.startswith(_GZIP_MARK) else data)
    if "\0" in text:
        raise PtxscopeError(f"{path}: holds binary data; save it as CSV, or give a tuner's JSON")
    is_json = ".json" in path.suffixes[-2:] or text.lstrip().startswith("{")
    try:
        listing = tuners.read(text, path) if is_json else tables.read(text, path, vocabulary)
        f"{listing.gpu}{listing.kernel}".encode()  # records will hold these
    except UnicodeEncodeError:
        raise PtxscopeError(f"{path}: has a \\u escape that is no character; remove it") from None
    if not listing.variants:
        raise PtxscopeError(f"{path}: lists no variants; add one")
    alike: dict[str, list[Variant]] = {}
    for variant in listing.variants:
        _check_text(variant, path)
        alike.setdefault(variant.key, []).append(variant)
    notes = listing.notes
    if repeated := sum(len(each) > 1 for each in alike.values()):
        notes += (f"{plural(repeated, 'variant')} listed more than once took the median time.",)
    return dataclasses.replace(listing, variants=list(map(_merged, alike.values())), notes=notes)


def _unzipped(data: bytes, path: Path) -> bytes:
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_TEXT_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise PtxscopeError(f"{path}: cannot unzip it ({error}); fetch it again") from None
    if len(content) > MAX_TEXT_BYTES:
        raise PtxscopeError(f"{path}: unzips to more than {MAX_TEXT_BYTES >> 20} MB; split it")
    return content


def _check_text(variant: Variant, path: Path) -> None:
    """nvcc hands its macros to a shell, inside quotes."""
    for name, value in variant.parameters.items():
        if isinstance(value, str) and (not value.isprintable() or set(value) & set('"\\')):
            raise PtxscopeError(
                f"{path}: {name} is {value[:40]!r}, which nvcc cannot take as a macro; "
                "remove its quotes, backslashes and line breaks"
            )


def _merged(alike: list[Variant]) -> Variant:
    times = [each.recorded_us for each in alike if each.recorded_us]
    return Variant(alike[0].parameters, statistics.median(times)) if times else alike[0]
