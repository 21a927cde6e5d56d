"""Bounds on what is read, so that a small file cannot cost much time or memory."""

from metaprompter_jax.errors import InputError

MAX_NESTING = 100
MAX_COLUMNS = 16_384  # Excel's own.
MAX_ROW_CHARACTERS = 50_000_000
MAX_JSON_CHARACTERS = 250_000_000
MAX_SHEET_ROWS = 1_048_576  # Excel's own.
MAX_SHEET_CELLS = 20_000_000
MAX_SHEET_CELL_BYTES = 10_000_000
MAX_UNPACKED_BYTES = 1_000_000_000
# Real text packs to a fifth or a tenth. The ratio is waived for what is small anyway.
MAX_RATIO = 200
_ANY_RATIO_BYTES = 100_000_000


def past_limit(place: str, limit: int, unit: str, advice: str = "") -> InputError:
    return InputError(f"{place} passes the limit of {limit:,} {unit}. {advice}".strip())


def check_unpacked(source: str, unpacked: int, packed: int, advice: str) -> None:
    limit = min(MAX_UNPACKED_BYTES, max(_ANY_RATIO_BYTES, MAX_RATIO * packed))
    if unpacked > limit:
        raise past_limit(source, limit, f"unpacked bytes for a file of {packed:,}", advice)
