"""Strips HTML markup and quoted replies, which say more about the mail than about its request.

It needs only the standard library, so that an exported classifier can do the same.
"""

import html.parser
import re

from metaprompter_jax.runtime.template import MAX_CHARACTERS, Text

_BLOCKS = "br|p|div|li|ul|ol|tr|td|th|table|h[1-6]|hr|pre|blockquote|body|html"
_INLINE = "a|b|i|u|em|strong|span|font|img|code|style|script"
# A known tag that closes something or breaks a line: "a < b" and "<name>" are not markup.
_MARKUP = re.compile(rf"</({_BLOCKS}|{_INLINE})\s*>|<(br|hr|p)\s*/?>|<img\s", re.IGNORECASE)
_UNREAD = ("script", "style", "head", "blockquote")

# Such as "On Monday, Ann <a@example.com> wrote:", which mail programs may wrap once.
_WROTE = (
    r"(On|Am|Le|El|Il|Op|Em) (?=[^\n]{0,200}\n?[^\n]{0,200}[\d@]|[^\n]{0,300}\n+>)"
    r"[^\n]{0,200}\n?[^\n]{0,200}?\b(wrote|schrieb|a écrit|escribió|ha scritto|schreef|escreveu)\b"
    r"[^\n]{0,100}:[ \t]*$"
)
# Outlook marks no line of the earlier message, so all that follows its header goes.
_HEADER = (
    r"-{2,80} ?(Original Message|Ursprüngliche Nachricht|Mensaje original) ?-{2,80}"
    r"|(_{5,80}\s{1,9})?\*?(From|Von|De) ?:[^\n]{1,300}\n"
    r"\*?(Sent|Date|Gesendet|Envoyé|Enviado)[^\n:]{0,4}:"
)
_REPLY = re.compile(rf"^[ \t]{{0,9}}(?:{_WROTE}|{_HEADER})", re.MULTILINE)
# A mark and a space, or marks alone: ">5 errors" is the writer's own line.
_QUOTED = re.compile(r"^[ \t]{0,9}>{1,20}([ \t].*)?$\n?", re.MULTILINE)


def cleaned(text: Text) -> Text:
    """A text that has neither is unchanged, and so is one of which nothing would be left."""
    if not isinstance(text, str):
        return _cleaned(text[0]), _cleaned(text[1])
    return _cleaned(text)


def _cleaned(text: str) -> str:
    if "<" not in text and ">" not in text and ":" not in text and "--" not in text:
        return text  # All markup and every mark of a reply has one of those.
    given = plain = text[:MAX_CHARACTERS].replace("\r\n", "\n")
    if _MARKUP.search(plain):
        reader = _Reader()
        reader.feed(plain.replace("<![", "<!"))  # The parser fails on unknown marked sections.
        reader.close()
        plain = re.sub(r"\s*\n\s*", "\n", "".join(reader.parts)).strip() or plain
    own = plain
    if reply := _REPLY.search(plain):
        rest = plain[reply.end() :]
        # Where the earlier message's lines are marked, an answer may stand below or among them.
        own = plain[: reply.start()] + (rest if _QUOTED.search(rest) else "")
    own = _QUOTED.sub("", own)
    return text if own == given else own.strip() or plain


class _Reader(html.parser.HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._unread = 0

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._pass(tag, 1)

    def handle_endtag(self, tag: str) -> None:
        self._pass(tag, -1)

    def handle_data(self, data: str) -> None:
        if not self._unread:
            self.parts.append(re.sub(r"[^\S\n]+", " ", data))

    def _pass(self, tag: str, step: int) -> None:
        self._unread = max(0, self._unread + step * (tag in _UNREAD))
        if re.fullmatch(_BLOCKS, tag):
            self.parts.append("\n")
