"""All that may differ between datasets: the template and the length of a text."""

from typing import Any

SETTINGS: dict[str, dict[str, Any]] = {
    "20news": {},
    "amazon": {"max_length": 64},
    "amazon_16of24": {"max_length": 64},
    "huffpost": {"template": "Headline: {text}. Topic is about {mask}."},
    "reuters": {"max_length": 96},
    "hwu64": {},
    "liu54": {},
}

# MetaPrompter's row in Table 2 of the poster: 5-way 5-shot accuracy, in percent.
QUOTED = {
    "20news": 88.57,
    "amazon": 86.36,
    "huffpost": 74.89,
    "reuters": 97.63,
    "hwu64": 95.30,
    "liu54": 95.47,
}
