"""The largest inputs that are accepted. Anything past a limit is refused before it is decoded or allocated."""

MAX_IMAGE_PIXELS = 80_000_000
MAX_UNPACKED_BYTES = 8 * 2**30
MAX_PARAMETERS = 1_000_000_000
MAX_TABLE_BYTES = 2**30
MAX_TABLE_LINE = 2**23
MAX_TABLE_ROWS = 2_000_000
MAX_TABLE_COLUMNS = 2_000
MAX_TABLE_CELLS = 50_000_000
MAX_TABLE_ENTRIES = 1_000
MAX_CATEGORIES = 200


def check_unpacked(name: object, size: int) -> None:
    """Refuses data of more bytes than the limit."""
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"{name} unpacks to {size / 2**30:.1f} GiB, past the limit of {MAX_UNPACKED_BYTES >> 30} GiB. "
            "Use fewer or smaller examples."
        )


def check_parameters(count: int) -> None:
    """Refuses a model of more parameters than the limit."""
    if count > MAX_PARAMETERS:
        raise ValueError(
            f"The model would have {count:,} parameters, past the limit of {MAX_PARAMETERS:,}. "
            "Use fewer hidden units or smaller inputs."
        )


def check_table(rows: int, columns: int) -> None:
    """Refuses a table to clean that has more rows, columns or cells than the limits."""
    sizes = {
        "columns": (columns, MAX_TABLE_COLUMNS),
        "rows": (rows, MAX_TABLE_ROWS),
        "cells": (rows * columns, MAX_TABLE_CELLS),
    }
    for name, (size, limit) in sizes.items():
        if size > limit:
            raise ValueError(f"The table has at least {size:,} {name}, past the limit of {limit:,}. Split it.")


def check_table_bytes(size: int) -> None:
    """Refuses a table of more bytes than the limit, in its file or unpacked."""
    if size > MAX_TABLE_BYTES:
        raise ValueError(
            f"The table is past the limit of {MAX_TABLE_BYTES >> 30} GiB, as a file or unpacked. Split it."
        )


def check_table_entries(entries: int) -> None:
    """Refuses more columns of numbers than the limit."""
    if entries > MAX_TABLE_ENTRIES:
        raise ValueError(
            f"The table has {entries:,} columns of numbers, past the limit of {MAX_TABLE_ENTRIES:,}. Ignore some."
        )
