"""All that may differ between datasets: the template and the length of a text."""

from typing import Any

SETTINGS: dict[str, dict[str, Any]] = {
    "20news": {"template": "Topic is about {mask}. {text}"},
    "20news_plain": {"template": "Topic is about {mask}. {text}", "max_length": 220},
    "amazon": {"max_length": 64},
    "amazon_16of24": {"max_length": 64},
    "huffpost": {"template": "Headline: {text}. Topic is about {mask}."},
    "reuters": {"max_length": 96},
    "hwu64": {},
    "liu54": {},
}
# Those that a binary runs unless it is told which.
USUAL = [name for name in SETTINGS if name not in ("amazon", "20news_plain")]
