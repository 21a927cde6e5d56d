"""One first-order step of the paper's method in PyTorch, written plainly and written with care."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from transformers import BertForMaskedLM

from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.settings.meta_training import Recipe, Schedule
from metaprompter_jax.text.labels import LabelPieces

# Above this many padded tokens, activations are recomputed in micro-batches to fit in memory.
_MOST_TOKENS = {"cpu": 8192, "cuda": 32768}
# A pass takes about as long as this many more tokens: a CPU reads every weight, and a GPU waits
# for Python to launch each kernel.
_PASS_TOKENS = {"cpu": 48, "cuda": 4096}


class PyTorchTask(NamedTuple):
    support: Sequence[Tokens]
    query: Sequence[Tokens]
    pieces: LabelPieces


class Batch(NamedTuple):
    rows: Tensor
    """Which of a side's texts it holds."""
    ids: Tensor
    attended: Tensor
    mask_at: Tensor
    prompt_at: Tensor


def pad(texts: Sequence[Tokens], rows: Sequence[int], prompt_length: int, width: int) -> Batch:
    """Pads those rows into one batch, with room in each for a prompt."""
    chosen = [texts[row] for row in rows]
    ids = torch.zeros(len(chosen), width + prompt_length, dtype=torch.long)
    for i, text in enumerate(chosen):
        spaced = np.insert(text.ids, text.prompt_at, [0] * prompt_length)
        ids[i, : len(spaced)] = torch.tensor(spaced)
    lengths = torch.tensor([len(text.ids) + prompt_length for text in chosen])
    return Batch(
        rows=torch.tensor(rows),
        ids=ids,
        attended=torch.arange(ids.shape[1]) < lengths[:, None],
        mask_at=torch.tensor([text.mask_at + prompt_length for text in chosen]),
        prompt_at=torch.tensor([text.prompt_at for text in chosen]),
    )


def by_length(texts: Sequence[Tokens], prompt_length: int, pass_tokens: float) -> list[Batch]:
    """Batches texts of like length, cutting where the padding saved is worth one more pass."""
    order = sorted(range(len(texts)), key=lambda row: len(texts[row].ids))
    widths = [len(texts[row].ids) for row in order]
    # The least cost of the first texts, with the ends of its runs.
    best: list[tuple[float, list[int]]] = [(0, [0])]
    for end, width in enumerate(widths, 1):
        candidates = (
            (cost + pass_tokens + width * (end - start), [*ends, end])
            for start, (cost, ends) in enumerate(best)
        )
        best.append(min(candidates))
    runs = itertools.pairwise(best[-1][1])
    return [pad(texts, order[start:end], prompt_length, widths[end - 1]) for start, end in runs]


class PyTorchStep:
    """One outer step in PyTorch.

    `careful` caches q(x), sorts each side by length and applies the head at the mask only.
    Otherwise q(x) is computed in each step, the task has one padded length, and every position
    gets logits for the whole vocabulary.
    """

    def __init__(
        self, model: str, keys: np.ndarray, values: np.ndarray, careful: bool, dropout: bool
    ) -> None:
        self.model = BertForMaskedLM.from_pretrained(model).to(torch.get_default_device())
        self.model.requires_grad_(False)
        self.pool = [torch.tensor(part, requires_grad=True) for part in (keys, values)]
        self.careful, self.dropout = careful, dropout
        self.pass_tokens = _PASS_TOKENS[self.model.device.type]
        self.most_tokens = _MOST_TOKENS[self.model.device.type]
        self.recipe, schedule = Recipe(), Schedule()
        self.optimizer = torch.optim.AdamW(
            self.pool, schedule.outer_rate, weight_decay=schedule.weight_decay
        )

    def prepare(
        self, support: Sequence[Tokens], query: Sequence[Tokens], pieces: LabelPieces
    ) -> None:
        """Does what is not timed: pads the texts and, for the careful step, fills its cache."""
        width = max(len(text.ids) for text in (*support, *query))

        def batches(texts: Sequence[Tokens], prompt_length: int) -> list[Batch]:
            if self.careful:
                return by_length(texts, prompt_length, self.pass_tokens)
            return [pad(texts, range(len(texts)), prompt_length, width)]

        self.bare = [batches(texts, 0) for texts in (support, query)]
        self.prompted = [batches(texts, self.recipe.prompt_length) for texts in (support, query)]
        self.piece_ids = torch.tensor(pieces.ids, dtype=torch.long)
        self.piece_weights = torch.tensor(pieces.weights)
        if self.careful:
            self.queries = self._queries()

    def __call__(self) -> float:
        support_q, query_q = self.queries if self.careful else self._queries()
        support, query = self.prompted
        self.model.train(self.dropout)
        pool = [part.detach().requires_grad_() for part in self.pool]
        for _ in range(self.recipe.inner_steps):
            states, words = self._encode(pool, support, support_q)
            grads = torch.autograd.grad(
                task_loss(states, states, words, 1.0, self.recipe.mix), pool
            )
            pool = [
                (part - self.recipe.inner_rate * grad).detach().requires_grad_()
                for part, grad in zip(pool, grads, strict=True)
            ]
        states, _ = self._encode(pool, support, support_q)
        loss = task_loss(states, *self._encode(pool, query, query_q), 10.0, self.recipe.mix)
        for part, grad in zip(self.pool, torch.autograd.grad(loss, pool), strict=True):
            part.grad = grad
        self.optimizer.step()
        return loss.item()

    @torch.no_grad()
    def _queries(self) -> list[Tensor]:
        self.model.eval()
        return [self._run(side, lambda batch: self._embed(batch.ids))[0] for side in self.bare]

    def _embed(self, ids: Tensor) -> Tensor:
        return self.model.bert.embeddings.word_embeddings(ids)

    def _encode(self, pool: list[Tensor], side: list[Batch], queries: Tensor) -> list[Tensor]:
        keys, values = pool
        weights = torch.softmax(queries @ keys.T / math.sqrt(keys.shape[1]), dim=-1)
        prompts = torch.tensordot(weights, values, 1)

        def embed(batch: Batch) -> Tensor:
            inputs = self._embed(batch.ids)
            columns = batch.prompt_at[:, None] + torch.arange(values.shape[1])
            inputs[torch.arange(len(inputs))[:, None], columns] = prompts[batch.rows]
            return inputs

        return self._run(side, embed)

    def _run(self, side: list[Batch], embed: Callable[[Batch], Tensor]) -> list[Tensor]:
        """Runs `_forward` on all of a side's batches, and restores the texts' order."""
        fits, outputs = sum(batch.ids.numel() for batch in side) <= self.most_tokens, []
        for batch in side:
            whole = (embed(batch), batch.attended, batch.mask_at)
            if fits:
                outputs.append(self._forward(*whole))
            else:
                size = self.most_tokens // 4 // batch.ids.shape[1]
                chunks = zip(*(part.split(size) for part in whole), strict=True)
                outputs += [
                    checkpoint(self._forward, *chunk, use_reentrant=False) for chunk in chunks
                ]
        order = torch.cat([batch.rows for batch in side]).argsort()
        return [torch.cat(parts)[order] for parts in zip(*outputs, strict=True)]

    def _forward(self, inputs: Tensor, attended: Tensor, mask_at: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the feature at the mask, and each class's mean label-word logit."""
        rows = torch.arange(len(inputs))
        if self.careful:
            output = self.model.bert(inputs_embeds=inputs, attention_mask=attended)
            states = output.last_hidden_state[rows, mask_at]
            logits = self.model.cls(states)
        else:
            output = self.model(
                inputs_embeds=inputs, attention_mask=attended, output_hidden_states=True
            )
            states, logits = output.hidden_states[-1][rows, mask_at], output.logits[rows, mask_at]
        return states, (logits[:, self.piece_ids] * self.piece_weights).sum(-1)


def task_loss(support: Tensor, states: Tensor, words: Tensor, scale: float, mix: float) -> Tensor:
    """Returns the mean of -log(mix · RepVerb + (1 - mix) · label words) at each text's class.

    Texts are in the order of their classes. Any leading axes are tasks.
    """
    ways, center = words.shape[-1], support.mean(-2, keepdim=True)
    means = (support - center).unflatten(-2, (ways, -1)).mean(-2)
    points, means = (functional.normalize(x, dim=-1) for x in (states - center, means))
    probs = mix * (scale * points @ means.mT).softmax(-1) + (1 - mix) * words.softmax(-1)
    return -probs.unflatten(-2, (ways, -1)).diagonal(dim1=-3, dim2=-1).log().mean((-2, -1))
