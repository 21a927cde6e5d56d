"""The settings for reading users' files."""

import dataclasses

from metaprompter_jax.errors import InputError
from metaprompter_jax.settings.declaration import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class FileFormat(Settings):
    """How to read a file, where its name does not say."""

    encoding: str = setting("utf-8", "The encoding of text files, such as cp1252 or utf-16.")
    sheet: str = setting("", "The sheet of an xlsx file, where it has several.")
    format: str = setting(
        "auto",
        "The input's format, where its name does not say. lines is one text on each line. "
        "json_columns and json_classes say what the keys of a JSON object of lists are.",
        choices=(
            *("auto", "csv", "tsv", "json", "jsonl", "parquet", "xlsx", "fasttext", "lines"),
            *("json_columns", "json_classes"),
        ),
    )
    separator: str = setting("", "What is between cells: one character, tab, or none.")
    quoting: str = setting(
        "auto",
        "standard: quotation marks enclose cells. none: they are plain text. auto is standard, "
        "with a notice where a quotation may swallow rows of a TSV file.",
        choices=("auto", "standard", "none"),
    )
    header: bool = setting(True, "Whether a row names the columns. If not, they are 1, 2, 3...")
    header_row: int = setting(0, "The line or row of the header, from 1; 0 to find it.", least=0)
    records: str = setting("", "The key under which a JSON file has its records, such as hits.hits")

    def __post_init__(self) -> None:
        super().__post_init__()
        is_named = self.separator in ("", "tab", r"\t", "none")
        if not is_named and (len(self.separator) > 1 or self.separator in '"\r\n'):
            raise InputError(f"separator must be a character, tab or none, not {self.separator!r}.")
        if self.header_row and not self.header:
            raise InputError("header_row cannot go with a file that has no header.")
