"""Decides which columns of a table hold the text and the label."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

from metaprompter_jax.data.examples import fold
from metaprompter_jax.errors import InputError, listed, notify

KnownNames = Mapping[str, bool]
"""Maps the key of each name that may head a column to whether it surely does, unlike a synonym."""

# In each list the role's own name wins over the others.
_USUAL_NAMES = {
    "text": (
        *("text", "sentence", "utterance", "message", "body", "content", "document", "raw"),
        *("query", "question", "review", "comment", "description", "headline", "tweet"),
        *("sentence1", "texts", "description_text"),
    ),
    "text_pair": ("text_pair",),
    "label": ("label", "labels", "class", "category", "intent", "topic", "sentiment", "target"),
}
# Taken only where a table has none of the usual names.
_LAST_RESORTS = {
    "text": ("subject", "summary", "title", "data"),
    "text_pair": (),
    "label": ("tags", "tag", "cats"),
}
# In a help desk's export, comments are replies, and description_text is description without HTML.
_YIELDS_TO = {"comment": "description", "description": "description_text"}
# Keys that say nothing of a nested field: `category.name` is a category.
_GENERIC_KEYS = ("name", "value", "choices", "taxonomy")
_LABEL_STUDIO_COLUMNS = (
    *("id", "annotation_id", "annotator", "lead_time", "created_at", "updated_at", "agreement"),
)
_EXPORTS = (
    ("Label Studio JSON", {"data", "annotations", "choices"}),
    ("Label Studio", {"id", "annotation_id"}),
    ("Prodigy", {"answer", "_input_hash"}),
    ("Prodigy", {"answer", "_task_hash"}),
    ("doccano", {"id", "label", "Comments"}),
    ("doccano", {"id", "label", "data"}),
)


def column_key(name: object) -> str:
    return fold(name).replace(" ", "")


def _keys(name: str) -> list[str]:
    """Splits a name at its dots, down to the last that says what the field holds."""
    keys = column_key(name).split(".")
    return keys[:-1] if keys[-1] in _GENERIC_KEYS and len(keys) > 1 else keys


def is_usual(name: str, role: str) -> bool:
    return _keys(name)[-1] in _USUAL_NAMES[role]


@dataclasses.dataclass(frozen=True)
class Columns:
    """The names of a table's columns, by role. Several text columns are joined."""

    text: tuple[str, ...] = ()
    text_pair: str | None = None
    label: str | None = None
    label_separator: str | None = None
    """What stands between the tags in a cell."""
    tag_columns: tuple[str, ...] = ()
    """In place of `label`, a column of 0s and 1s for each tag."""
    empty_is_no_tag: bool = False
    """Never remembered, since the next file's empty cells may be yet to be labelled."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "tag_columns", tuple(self.tag_columns))  # JSON has a list.
        if self.label_separator == "":
            raise InputError("--label_separator needs what stands between tags, such as '|'.")

    @classmethod
    def take(cls, options: dict[str, Any]) -> Self:
        """Builds the columns from their flags, which it removes from `options`."""
        given = (options.pop(name, None) or () for name in ("text_column", "label_column"))
        text, labels = ((names,) if isinstance(names, str) else (*names,) for names in given)
        labels = tuple(dict.fromkeys(labels))
        return cls(
            text=text,
            text_pair=options.pop("text_pair_column", None),
            label=labels[0] if len(labels) == 1 else None,
            label_separator=options.pop("label_separator", None),
            tag_columns=labels if len(labels) > 1 else (),
            empty_is_no_tag=options.pop("empty_is_no_tag", False),
        )

    @property
    def names(self) -> list[str]:
        return list(filter(None, (*self.text, self.text_pair, self.label, *self.tag_columns)))


def known_names(*columns: Columns | None) -> KnownNames:
    usual = {name: name in _USUAL_NAMES for names in _USUAL_NAMES.values() for name in names}
    return usual | {column_key(name): True for given in columns if given for name in given.names}


@dataclasses.dataclass(frozen=True)
class Header:
    """A table's header: `names` head a row's cells, and `fields` add the dotted, nested ones."""

    names: Sequence[str]
    source: str
    fields: Sequence[str]

    @property
    def tool(self) -> str | None:
        """Names the annotation tool whose export has these columns."""
        names = set(self.names)
        return next((tool for tool, marks in _EXPORTS if marks <= names), None)

    def resolve(self, asked: Columns, labelled: bool, earlier: Columns | None = None) -> Columns:
        """Finds the table's column for each role. `earlier` is what a classifier was fitted on."""
        earlier = earlier or Columns()
        text = tuple(self._named(name, "text") for name in asked.text)
        # Part of a joined text would give other predictions without a word of warning.
        if not text and any(self._matches(name) for name in earlier.text):
            text = tuple(self._named(name, "text") for name in earlier.text)
        pair = self._given(asked.text_pair, earlier.text_pair, "text_pair")
        keeps_tags = not asked.label and all(map(self._matches, earlier.tag_columns))
        tags = asked.tag_columns or (earlier.tag_columns if keeps_tags else ())
        tags = tuple(self._named(name, "label") for name in tags)
        label = None if tags else self._given(asked.label, earlier.label, "label")

        text = text or tuple(filter(None, [self._usual("text", (pair, label, *tags))]))
        pair = pair or self._usual("text_pair", (*text, label))
        if not pair and [column_key(name) for name in text] == ["sentence1"] and not asked.text:
            pair = self.optional("sentence2")
        if not (label or tags):
            choices = self.optional("accept") if self.tool == "Prodigy" else None
            label = choices or self._usual("label", (*text, pair))
        if not text:
            text = (self._only_one_left("text", (pair, label, *tags)),)
        if labelled and not (label or tags):
            label = self._only_one_left("label", (*text, pair))
        if labelled and label and label in (*text, pair):
            raise InputError(f"The column {label!r} cannot be both a text and the label.")
        chosen = Columns(text=text, text_pair=pair)
        if labelled:
            separator = asked.label_separator or earlier.label_separator
            chosen = Columns(text, pair, label=label, label_separator=separator, tag_columns=tags)
        self._report_guesses(chosen, known_names(asked, earlier), None if asked.text else earlier)
        return chosen

    def set_aside(self, name: str, role: str, asked: Columns) -> tuple[Self, str]:
        """Gives a header in which a column is no candidate for text or label, and its name."""
        column = self._named(name, role)
        if any(self._matches(other) == [column] for other in asked.names):
            raise InputError(f"The column {column!r} cannot be the {role} and a text or label too.")
        fields = [field for field in self.fields if field != column]
        return dataclasses.replace(self, fields=fields), column

    def optional(self, name: str) -> str | None:
        """Gives the table's spelling of a column that no flag chooses, if it has it."""
        matches = self._matches(name)
        if len(matches) > 1:
            raise InputError(f"{self.source} has {len(matches)} columns named {name!r}.")
        return matches[0] if matches else None

    def _report_guesses(self, chosen: Columns, known: KnownNames, earlier: Columns | None) -> None:
        """Says which column was taken wherever another could have been meant."""
        others = any(name.strip() and name not in chosen.names for name in self.fields)
        remembered = {_keys(name)[-1] for name in earlier.text} if earlier else set()
        if others and earlier and remembered and _keys(chosen.text[0])[-1] not in remembered:
            notify(
                f"{self.source} lacks the fitted column {listed(earlier.text)}. "
                f"Taking {chosen.text[0]!r} as the text."
            )
            return
        for role, name in (("text", chosen.text[0]), ("label", chosen.label)):
            if not name or known.get(column_key(name)):
                continue
            is_likely = is_usual(name, role) or _keys(name)[-1] in _LAST_RESORTS[role]
            if not is_likely and name in self.names and not self.tool:
                notify(
                    f"Taking {name!r:.80} in {self.source} as the name of the {role} column. "
                    "If the file has no header, give --noheader."
                )
            elif others:
                notify(
                    f"Taking the column {name!r} of {self.source} as the {role}. "
                    f"--{role}_column chooses another."
                )

    def _matches(self, name: str) -> list[str]:
        exact = [field for field in self.fields if field == name]
        return exact or [field for field in self.fields if column_key(field) == column_key(name)]

    def _named(self, name: str, role: str) -> str:
        matches = self._matches(name)
        if len(matches) != 1:
            raise InputError(
                f"{self.source} has {len(matches) or 'no'} columns named {name!r}. Its columns are "
                f"{self._listed()}. Choose with --{role}_column"
                + (", once for each column." if role == "text" and "," in name else ".")
            )
        return matches[0]

    def _given(self, asked: str | None, earlier: str | None, role: str) -> str | None:
        name = asked or (earlier if earlier and self._matches(earlier) else None)
        return self._named(name, role) if name else None

    def _usual(self, role: str, taken: Sequence[str | None]) -> str | None:
        """Finds the least nested field with a usual name."""
        free = {name: _keys(name) for name in self.fields if name not in taken}
        for wanted in (_USUAL_NAMES[role], _LAST_RESORTS[role]):
            ranks = {
                name: (len(keys), keys[-1] != role)
                for name, keys in free.items()
                # Label Studio has a task's text under `data`, with any name.
                if keys[-1] in wanted or (keys[0] == "data" and "data" in wanted)
            }
            best = min(ranks.values(), default=None)
            words = {name: free[name][-1] for name, rank in ranks.items() if rank == best}
            names = [n for n, word in words.items() if _YIELDS_TO.get(word) not in words.values()]
            if len(names) > 1:
                raise self._ambiguous(role)
            if names:
                return names[0]
        return None

    def _only_one_left(self, role: str, taken: Sequence[str | None]) -> str:
        ignored: tuple[str, ...] = _LABEL_STUDIO_COLUMNS if "annotation_id" in self.fields else ()
        ignored += tuple(self._matches("id") if role == "text" else ())
        free = [name for name in self.fields if name.strip() and name not in (*taken, *ignored)]
        if len(free) != 1:
            raise self._ambiguous(role)
        return free[0]

    def _ambiguous(self, role: str) -> InputError:
        return InputError(
            f"Cannot tell which column of {self.source} is the {role}. It has {self._listed()}. "
            f"Choose with --{role}_column{', once for each column of tags' * (role == 'label')}. "
            "If those are not the columns' names, add a header row, or give --header_row, "
            "--noheader, --separator or --encoding."
        )

    def _listed(self) -> str:
        least_nested_first = sorted(self.fields, key=lambda name: name.count("."))
        return listed((name[:80] for name in least_nested_first), 40)
