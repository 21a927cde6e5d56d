"""A word as it is used in a sentence, and the prompts that ask a model what it means there."""

from typing import NamedTuple

from metaprompter_jax.errors import InputError
from metaprompter_jax.runtime.tokenizer import Tokenizer, Tokens

# The paper's. GPT-2 sees only what comes before the gap, so it gets the whole sentence first.
MASKED_TEMPLATE = "{before}{target} or {mask}{after}"
CAUSAL_TEMPLATE = "{before}{target}{after} {target} means{mask}"

MAX_TOKENS = 220
_MOST_CHARACTERS_A_TOKEN = 20


class Usage(NamedTuple):
    """A sentence, cut at both ends of the target word."""

    before: str
    target: str
    after: str


class WordPair(NamedTuple):
    first: Usage
    second: Usage


def papers_template(tokenizer: Tokenizer) -> str:
    return CAUSAL_TEMPLATE if tokenizer.causal else MASKED_TEMPLATE


def encode_usage(tokenizer: Tokenizer, usage: Usage, template: str) -> Tokens:
    """Tokenizes a usage's prompt. A long sentence is cut to a window around the target."""
    limit = min(MAX_TOKENS, tokenizer.max_tokens)
    before, after = usage.before.lstrip(), usage.after.rstrip()
    longest = max(len(before), len(after))
    reach = min(longest, _MOST_CHARACTERS_A_TOKEN * limit)
    while True:
        window = Usage(before[max(0, len(before) - reach) :], usage.target, after[:reach])
        left, right = (half.format(**window._asdict()) for half in template.split("{mask}"))
        tokens = tokenizer.cloze(left, right)
        if len(tokens.ids) <= limit:
            return tokens._replace(cut_to=limit if reach < longest else None)
        if not reach:
            raise InputError(f"The target {usage.target!r:.40} does not fit in {limit} tokens.")
        reach = int(reach * min(0.9, limit / len(tokens.ids)))
