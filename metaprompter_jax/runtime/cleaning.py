"""Strips HTML markup and quoted replies, which say more about the mail than about its request.

The work is in proportion to a text's length: each pattern's search is bounded, or ends where the
next one would start. What may be the writer's own words stays.
"""

import html.parser
import re

from .template import MAX_CHARACTERS, Text
from .texts import normalised

_BLOCKS = "br|p|div|li|ul|ol|tr|td|th|table|h[1-6]|hr|pre|blockquote|body|html"
_INLINE = "a|b|i|u|em|strong|span|font|img|code|style|script"
# A known tag that closes something or breaks a line: "a < b" and "<name>" are not markup.
_MARKUP = re.compile(rf"</({_BLOCKS}|{_INLINE})\s*+>|<(br|hr|p)\s*+/?>|<img\s", re.IGNORECASE)
_UNREAD = ("script", "style", "title", "blockquote")
_OPENING = re.compile(
    r"<(?P<tag>/?[a-zA-Z][\w:-]*+)(?:\s*+/?|\s[^<>=]*+=[^<>]*+)>"
    r"|<!--(?:(?!<!--|-->).)*+-->|<[!?][^<>]*+>"
    r"|(?P<literal><|&(?=#\d{8}))",
    re.DOTALL,
)

# Such as "On Monday, Ann <a@example.com> wrote:", which mail programs may wrap once.
_WROTE = (
    r"(?:(?:On|Le|El|Il|Em) (?:.{0,200}+\n)??.{0,200}?"
    r"\b(?:wrote|a écrit|escribió|ha scritto|escreveu) ?"
    r"|(?:Am|Op) (?>.{0,200}?\b(?:schrieb|schreef)\b)(?:.{0,200}+\n)??.{0,200}?"
    r"):[ \t]{0,9}$"
)
_FIELD = r"\*?(?:Sent|Date|To|Cc|Gesendet|Datum|An|Envoyé|À|Enviado(?: el)?|Fecha|Para) ?:"
_OUTLOOK = (
    r"(?P<rule>-{2,80}+ ?(?:Original Message|Ursprüngliche Nachricht|Mensaje original) ?--)"
    r"|(?:_{5,80}+\s{1,9})?\*?(?:From|Von|De) ?:.{1,300}+\n"
    rf"(?:{_FIELD}.{{0,1000}}+\n){{1,4}}\*?(?:Subject|Betreff|Objet|Asunto) ?:.{{0,300}}"
)
_REPLY = re.compile(rf"^[ \t]{{0,9}}+(?:{_WROTE}|{_OUTLOOK})", re.MULTILINE)
# What a mail program puts in such a header, and a writer hardly ever does.
_AUTOMATIC = re.compile(r"\w@\w|^\*?(?:Sent|Gesendet|Envoyé|Enviado)\b", re.MULTILINE)
# A mark and a space, or marks alone: ">5 errors" is the writer's own line.
_QUOTED = re.compile(r"^[ \t]{0,9}+>{1,20}+([ \t].*)?$\n?", re.MULTILINE)


def cleaned(text: Text) -> Text:
    """Strips markup and quoted replies, unless the text has nothing else."""
    if not isinstance(text, str):
        return _cleaned(text[0]), _cleaned(text[1])
    return _cleaned(text)


def _cleaned(text: str) -> str:
    if "<" not in text and "\n" not in text:
        return text
    original = plain = text[:MAX_CHARACTERS].replace("\r\n", "\n")
    if _MARKUP.search(plain):
        plain = _without_markup(plain) or plain
    message = _QUOTED.sub("", _without_reply(plain))
    return text if message == original else message.strip() or plain


def _without_reply(text: str) -> str:
    """Removes the first header of an earlier message, and that message if it is not marked."""
    if not (header := _REPLY.search(text)):
        return text
    before, after = text[: header.start()], text[header.end() :]
    if header["rule"] or _AUTOMATIC.search(header[0]):
        # Where the earlier message's lines are marked, an answer may stand below or among them.
        return before + after if _QUOTED.search(after) else before
    return before + after if after.lstrip()[:1] in ("", ">") else text


def _without_markup(text: str) -> str:
    reader = _Reader()
    # From every `<` that opens nothing, the parser would search to the end, or drop what follows.
    reader.feed(_OPENING.sub(_bare, text))
    reader.close()
    lines = (" ".join(line.split()) for line in "".join(reader.parts).split("\n"))
    return normalised("\n".join(filter(None, lines)))


def _bare(opening: re.Match[str]) -> str:
    """Gives a tag without its attributes, nothing for a comment, and anything else escaped."""
    return f"<{opening['tag']}>" if opening["tag"] else html.escape(opening["literal"] or "")


class _Reader(html.parser.HTMLParser):
    """Collects the visible text in `parts`, with a line break for each block's tag."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._unread_depth = 0

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._cross(tag, 1)

    def handle_endtag(self, tag: str) -> None:
        self._cross(tag, -1)

    def handle_data(self, data: str) -> None:
        if not self._unread_depth:
            self.parts.append(data)

    def _cross(self, tag: str, step: int) -> None:
        self._unread_depth = max(0, self._unread_depth + step * (tag in _UNREAD))
        if re.fullmatch(_BLOCKS, tag):
            self.parts.append("\n")
