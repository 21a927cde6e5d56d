"""What an entailment model is asked about each text."""

from collections.abc import Sequence
from typing import NamedTuple

from .template import Text
from .tokenizer import Tokenizer, Tokens


class Questions(NamedTuple):
    """A single text is the premise of each hypothesis. A pair is a premise and its hypothesis."""

    max_length: int
    hypotheses: Sequence[str] = ()
    is_reversed: bool = False
    """Whether a pair's second half is the premise."""
    separators: int = 1
    """The end tokens that the model expects between the two."""

    @property
    def passes(self) -> int:
        """How many times the model runs for each text."""
        return len(self.hypotheses) or 1

    def about(self, text: Text) -> list[tuple[str, str]]:
        if isinstance(text, str):
            return [(text, hypothesis) for hypothesis in self.hypotheses]
        return [(text[1], text[0]) if self.is_reversed else text]

    def tokens(self, tokenizer: Tokenizer, texts: Sequence[Text]) -> list[Tokens]:
        """Encodes the questions about each text in turn."""
        pairs = (pair for text in texts for pair in self.about(text))
        return [tokenizer.plain_pair(pair, self.max_length, self.separators) for pair in pairs]
