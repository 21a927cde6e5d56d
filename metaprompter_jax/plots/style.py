"""What the figures have in common. None touches Matplotlib's global state."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.text import Text

from metaprompter_jax.errors import notify
from metaprompter_jax.escaping import printable
from metaprompter_jax.plots.fonts import fallback_fonts
from metaprompter_jax.storage.outputs import atomic_write


class Picture(Figure):
    """A figure that can show labels in any script, and whose file appears only once it is whole."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._fallbacks: list[str] = []
        self._numbers: dict[str, str] = {}

    def names(self, labels: Iterable[Any], longest: int | None = None) -> list[str]:
        """Makes labels ready to draw. One that no font can show gets a number, and a notice."""
        texts = [printable(str(label)) for label in labels]
        families, missing = fallback_fonts("".join(texts))
        self._fallbacks += families
        new = [text for text in dict.fromkeys(texts) if missing & set(text)]
        if new := [text for text in new if text not in self._numbers]:
            self._numbers |= {text: f"#{n}" for n, text in enumerate(new, len(self._numbers) + 1)}
            key = "; ".join(f"{self._numbers[text]} = {text}" for text in new)
            notify(f"No installed font has some labels' letters, so the picture has numbers: {key}")
        cut = {text: f"{text[: longest - 1]}…" for text in texts if longest and len(text) > longest}
        # Matplotlib would read dollar signs as mathematics.
        return [(cut | self._numbers).get(text, text).replace("$", r"\$") for text in texts]

    def draw(self, renderer: RendererBase) -> None:
        for text in self.findobj(Text) if self._fallbacks else ():
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *self._fallbacks])))
        super().draw(renderer)

    def savefig(self, fname: Any, **options: Any) -> None:
        if not isinstance(fname, str | os.PathLike):
            return super().savefig(fname, **options)
        if not options.get("format"):
            if not Path(fname).suffix:  # As Matplotlib does.
                fname = f"{os.fspath(fname)}.{matplotlib.rcParams['savefig.format']}"
            options["format"] = Path(fname).suffix[1:].lower()
        with atomic_write(fname) as scratch, scratch.open("wb") as file:
            return super().savefig(file, **options)


def new_figure(
    width: float, height: float, columns: int = 1, ratios: list[float] | None = None
) -> tuple[Picture, list[Axes]]:
    figure = Picture(figsize=(width, height), dpi=120, layout="constrained")
    panels = list(figure.subplots(1, columns, squeeze=False, width_ratios=ratios)[0])
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels
