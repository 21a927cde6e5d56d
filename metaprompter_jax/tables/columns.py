"""Decides which columns of a table hold the text and the label."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

from metaprompter_jax.data.examples import fold
from metaprompter_jax.errors import InputError, listed, notify

Known = Mapping[str, bool]
"""Keys of names that may head a column, and whether each is sure to, unlike a synonym."""

# In each list the first name wins over the others.
_USUAL_NAMES = {
    "text": (
        *("text", "sentence", "utterance", "message", "body", "content", "document", "raw"),
        *("query", "question", "review", "comment", "description", "headline", "tweet"),
        "sentence1",
    ),
    "text_pair": ("text_pair",),
    "label": ("label", "labels", "class", "category", "intent", "topic", "sentiment", "target"),
}


def column_key(name: object) -> str:
    return fold(name).replace(" ", "")


@dataclasses.dataclass(frozen=True)
class Columns:
    """Column names. Those not given are found. Several text columns are joined."""

    text: tuple[str, ...] = ()
    text_pair: str | None = None
    label: str | None = None

    @classmethod
    def take(cls, options: dict[str, Any]) -> Self:
        """Removes `text_column`, `text_pair_column` and `label_column` from `options`."""
        text = options.pop("text_column", None) or ()
        return cls(
            (text,) if isinstance(text, str) else tuple(text),
            options.pop("text_pair_column", None),
            options.pop("label_column", None),
        )

    @property
    def names(self) -> list[str]:
        return [name for name in (*self.text, self.text_pair, self.label) if name]


def known_names(*columns: Columns | None) -> Known:
    usual = {name: name in _USUAL_NAMES for names in _USUAL_NAMES.values() for name in names}
    return usual | {column_key(name): True for given in columns if given for name in given.names}


@dataclasses.dataclass(frozen=True)
class Header:
    names: Sequence[str]
    source: str

    def resolve(self, asked: Columns, labelled: bool, earlier: Columns | None = None) -> Columns:
        """The table's own names for each role. `earlier` is what a classifier was fitted on."""
        earlier = earlier or Columns()
        text = tuple(self._named(name, "text") for name in asked.text)
        # Part of a joined text would give other predictions without a word of warning.
        if not text and any(self._matches(name) for name in earlier.text):
            text = tuple(self._named(name, "text") for name in earlier.text)
        pair = self._given(asked.text_pair, earlier.text_pair, "text_pair")
        label = self._given(asked.label, earlier.label, "label")

        text = text or tuple(filter(None, [self._usual("text", (pair, label))]))
        pair = pair or self._usual("text_pair", (*text, label))
        if not pair and [column_key(name) for name in text] == ["sentence1"] and not asked.text:
            pair = self.optional("sentence2")
        label = label or self._usual("label", (*text, pair))
        if not text:
            text = (self._only_one_left("text", (pair, label)),)
        if labelled and not label:
            label = self._only_one_left("label", (*text, pair))
        if labelled and label in (*text, pair):
            raise InputError(f"The column {label!r} cannot be both a text and the label.")
        found = Columns(text, pair, label if labelled else None)
        self._report_guesses(
            found, known_names(asked, earlier), earlier if not asked.text else None
        )
        return found

    def optional(self, name: str) -> str | None:
        """The table's own spelling of a column that no flag chooses, if it has it."""
        matches = self._matches(name)
        if len(matches) > 1:
            raise InputError(f"{self.source} has {len(matches)} columns named {name!r}.")
        return matches[0] if matches else None

    def _report_guesses(self, found: Columns, known: Known, earlier: Columns | None) -> None:
        """Says which column was taken wherever another could have been meant."""
        others = any(name.strip() and name not in found.names for name in self.names)
        remembered = {column_key(name) for name in earlier.text} if earlier else set()
        if others and earlier and remembered and column_key(found.text[0]) not in remembered:
            notify(
                f"{self.source} lacks the fitted column {listed(earlier.text)}. "
                f"Taking {found.text[0]!r} as the text."
            )
            return
        for role, name in (("text", found.text[0]), ("label", found.label)):
            if name and column_key(name) not in known:
                notify(f"Taking {name!r} in {self.source} as the name of the {role} column.")
            elif name and others and not known[column_key(name)]:
                notify(f"Taking the column {name!r} of {self.source} as the {role}.")

    def _matches(self, name: str) -> list[str]:
        exact = [own for own in self.names if own == name]
        return exact or [own for own in self.names if column_key(own) == column_key(name)]

    def _named(self, name: str, role: str) -> str:
        matches = self._matches(name)
        if len(matches) != 1:
            raise InputError(
                f"{self.source} has {len(matches) or 'no'} columns named {name!r}. Its columns are "
                f"{listed(self.names, 20)}. Choose with --{role}_column"
                + (", once for each column." if role == "text" and "," in name else ".")
            )
        return matches[0]

    def _given(self, asked: str | None, earlier: str | None, role: str) -> str | None:
        name = asked or (earlier if earlier and self._matches(earlier) else None)
        return self._named(name, role) if name else None

    def _usual(self, role: str, taken: Sequence[str | None]) -> str | None:
        free = [name for name in self.names if name not in taken]
        found = [name for name in free if column_key(name) == role]
        found = found or [name for name in free if column_key(name) in _USUAL_NAMES[role]]
        if len(found) > 1:
            raise self._ambiguous(role)
        return found[0] if found else None

    def _only_one_left(self, role: str, taken: Sequence[str | None]) -> str:
        free = [name for name in self.names if name.strip() and name not in taken]
        if len(free) != 1:
            raise self._ambiguous(role)
        return free[0]

    def _ambiguous(self, role: str) -> InputError:
        return InputError(
            f"Cannot tell which column of {self.source} is the {role}. Its header row has "
            f"{listed(self.names, 20)}. Choose with --{role}_column, or add a header row if "
            "there is none."
        )
