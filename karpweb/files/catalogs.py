"""Reads price files of every supported kind, and tells them apart by their content."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from karpweb.core.model.errors import InputError
from karpweb.core.pricing import ec2, karpenter
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.pricing.facts import PriceFacts, joined
from karpweb.core.pricing.merging import list_prices_among, merge
from karpweb.core.pricing.plausibility import source_warnings
from karpweb.files import aws_list, kwok_types, reading, spot_advisor
from karpweb.files.catalog_csv import parse_catalog_csv
from karpweb.files.documents import without_nulls
from karpweb.files.tables import MAX_ROWS, TOO_MANY_ROWS, columns_of, decode_table

MAX_BYTES = 64 * reading.MIB
# Above what AWS's replies have in MAX_BYTES. Decoded, each takes some 60 bytes.
MAX_VALUES = 4_000_000
SUFFIXES = {".csv", ".tsv", ".txt", ".json", ".yaml", ".yml", ".prom", ".gz"}
_NOT_A_PRICE_FILE = (
    "is not a price file. Give a catalog CSV with the columns instance_type, vcpu, memory_mib and "
    "usd_per_hour, a saved AWS CLI reply, Spot Advisor data, Karpenter's metrics or kwok's "
    "instance types"
)
_YAML_START = re.compile(r"^(---|- |[A-Za-z_]+:(\s|$))", re.MULTILINE)


def read_catalog(path: str | Path) -> Catalog:
    """Reads one price file, a folder of them, or `aws-list`."""
    return read_catalogs([path])[0]


def read_catalogs(paths: Iterable[str | Path], region: str = "") -> tuple[Catalog, list[str]]:
    """Joins the files into one catalog. Also returns notes on what it leaves out."""
    paths = list(paths)
    sources = [read_price_facts(path) for path in paths]
    offerings, notes = merge(sources, region)
    if not offerings:
        cause = " ".join(notes) or "gives no prices; put it in a folder with files that do"
        raise InputError(cause, source=", ".join(map(reading.source_name, paths)))
    catalog = Catalog(offerings=offerings, list_prices=list_prices_among(sources))
    for path, facts in zip(paths, sources, strict=True):
        notes += source_warnings(replace(facts, source=reading.source_name(path)), region)
    return catalog, [n for facts in sources for n in facts.notes] + notes


def read_price_facts(path: str | Path) -> PriceFacts:
    if aws_list.is_named(path):
        return aws_list.read(path)
    if not Path(path).is_dir():
        data = reading.read_bytes(path, MAX_BYTES, _limit_of)
        return parse_price_facts(data, reading.source_name(path))
    files = [
        each
        for each in sorted(Path(path).iterdir())
        if each.suffix.lower() in SUFFIXES and each.is_file() and each.name[0] not in ".~"
    ]
    if not files:
        raise InputError("this folder holds no price file", source=str(path))
    return joined(map(read_price_facts, files))


def read_price_file(file: IO[bytes], source: str) -> PriceFacts:
    with reading.errors_in(source):
        return parse_price_facts(reading.read_file(file, MAX_BYTES, _limit_of), source)


def _limit_of(start: bytes) -> reading.Limit:
    is_json = reading.looks_like_json(start)
    if not is_json and columns_of(decode_table(start[: 2**16]), "instance_type"):
        return reading.Limit(MAX_ROWS + 1, TOO_MANY_ROWS, b"\n" if b"\n" in start else b"\r")
    cause = f"has more than {MAX_VALUES:,} values"
    return reading.Limit(MAX_VALUES, cause, b",[{" if is_json else b",[{\n")


def parse_price_facts(data: bytes, source: str) -> PriceFacts:
    with reading.errors_in(source):
        data = reading.unzip(data, MAX_BYTES, _limit_of)
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InputError("is a workbook or an archive; save the sheet as CSV")
        if not reading.looks_like_json(data):
            text = decode_table(data)
            if not text or text.isspace():
                raise InputError("is empty")
            if karpenter.is_metrics(text):
                return karpenter.read_metrics(text)
            if columns := columns_of(text, "instance_type"):
                is_advice = spot_advisor.is_advice_table(columns)
                return (
                    spot_advisor.parse_advice_table(text) if is_advice else parse_catalog_csv(text)
                )
            if not _YAML_START.search(text[:4096]):
                raise InputError(_NOT_A_PRICE_FILE)
        return joined(map(_read_document, reading.parse_documents(data, source)))


def _read_document(document: object) -> PriceFacts:
    if isinstance(document, list) and kwok_types.is_kwok_list(document):
        return kwok_types.read_kwok_list(without_nulls(document))
    if isinstance(document, dict) and "spot_advisor" in document:
        return spot_advisor.read_advice(without_nulls(document))
    if isinstance(document, dict) and ec2.is_reply(document):
        facts = ec2.read_reply(document)
        if document.get("NextToken"):
            facts.notes.append("The reply has a NextToken, so its later pages are missing.")
        return facts
    raise InputError(_NOT_A_PRICE_FILE)
