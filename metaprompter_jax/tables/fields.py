"""Nested fields, which are named with dots: `fields.issuetype.name`."""

from collections.abc import Iterator, Sequence
from typing import Any

from metaprompter_jax.tables import limits

Keys = tuple[str, ...]


def leaves(value: Any, place: str, keys: Keys = (), depth: int = 0) -> Iterator[Keys]:
    """Yields the keys that lead to each plain value. Lists add no key."""
    if not isinstance(value, dict | list):
        if value is not None:
            yield keys
        return
    if depth >= limits.MAX_NESTING:
        raise limits.past_limit(place, limits.MAX_NESTING, "levels of nesting")
    if isinstance(value, list):
        for item in value:
            yield from leaves(item, place, keys, depth + 1)
        return
    if _is_flags(value, keys):
        yield keys
    is_one_value = _is_rich_text(value) or (keys not in ((), ("choices",)) and _is_answer(value))
    for key, item in value.items():
        for inner in leaves(item, place, (*keys, key), depth + 1):
            yield keys if is_one_value else inner


def values_at(value: Any, keys: Sequence[str]) -> Iterator[Any]:
    """Yields every value under the keys: there may be several, where lists lie on the way."""
    if isinstance(value, list):
        for item in value:
            yield from values_at(item, keys)
    elif not keys and _is_answer(value):
        yield from values_at(value, [*value])
    elif not keys:
        yield _plain_text(value).strip() if _is_rich_text(value) else value
    elif isinstance(value, dict):
        inner = value.get(keys[0])
        if keys[0] == "taxonomy" and isinstance(inner, list):
            # Label Studio gives each selection as a path from the root of the tree.
            inner = ["/".join(path) if _is_path(path) else path for path in inner]
        yield from values_at(inner, keys[1:])


def _is_answer(value: Any) -> bool:
    """Recognises how Label Studio wraps a taxonomy or several choices."""
    return isinstance(value, dict) and [*value] in (["choices"], ["taxonomy"])


def _is_flags(value: dict[str, Any], keys: Keys) -> bool:
    """Recognises an object with a number for each tag, such as spaCy's `cats`."""
    is_named = "cats" in keys[-1:] or (len(value) > 1 and keys in (("label",), ("labels",)))
    return is_named and all(isinstance(flag, int | float) for flag in value.values())


def _is_path(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(step, str) for step in value)


def _is_rich_text(value: Any) -> bool:
    """Recognises a description that Jira gives as a tree, in the Atlassian Document Format."""
    return isinstance(value, dict) and value.get("type") == "doc" and "content" in value


def _plain_text(node: Any) -> str:
    if not isinstance(node, dict):
        return ""
    children = values_at(node.get("content"), ())
    text = str(node.get("text", "")) + "".join(map(_plain_text, children))
    ends_line = node.get("type") in ("paragraph", "heading", "codeBlock", "hardBreak")
    return f"{text}\n" if ends_line else text
