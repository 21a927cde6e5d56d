"""One first-order step of the paper's method in PyTorch, written plainly and written with care."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from transformers import BertForMaskedLM

from metaprompter_jax.settings import Recipe, Schedule
from metaprompter_jax.text.labels import LabelPieces
from metaprompter_jax.text.tokenizer import Tokens

# Above this many padded tokens, activations are recomputed in micro-batches to fit in memory.
_MOST_TOKENS = 8192


class Batch(NamedTuple):
    ids: Tensor
    attended: Tensor
    mask_at: Tensor
    prompt_at: Tensor


def pad(texts: Sequence[Tokens], prompt_length: int, width: int | None = None) -> Batch:
    rows = [np.insert(text.ids, text.prompt_at, [0] * prompt_length) for text in texts]
    width = width + prompt_length if width else max(map(len, rows))
    ids = torch.zeros(len(rows), width, dtype=torch.long)
    for i, row in enumerate(rows):
        ids[i, : len(row)] = torch.tensor(row)
    return Batch(
        ids,
        torch.arange(width) < torch.tensor([len(row) for row in rows])[:, None],
        torch.tensor([text.mask_at + prompt_length for text in texts]),
        torch.tensor([text.prompt_at for text in texts]),
    )


class PyTorchStep:
    """`careful` caches q(x), pads the support on its own and applies the head at the mask only.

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
        self.recipe, schedule = Recipe(), Schedule()
        self.optimizer = torch.optim.AdamW(
            self.pool, schedule.outer_rate, weight_decay=schedule.weight_decay
        )

    def prepare(
        self, support: Sequence[Tokens], query: Sequence[Tokens], pieces: LabelPieces
    ) -> None:
        """The work that is not timed: padding and, for the careful step, filling its cache."""
        width = None if self.careful else max(len(text.ids) for text in (*support, *query))
        self.bare = [pad(texts, 0, width) for texts in (support, query)]
        self.prompted = [pad(texts, self.recipe.prompt_length, width) for texts in (support, query)]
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
            grads = torch.autograd.grad(self._loss(states, states, words, 1.0), pool)
            pool = [
                (part - self.recipe.inner_rate * grad).detach().requires_grad_()
                for part, grad in zip(pool, grads, strict=True)
            ]
        states, _ = self._encode(pool, support, support_q)
        loss = self._loss(states, *self._encode(pool, query, query_q), 10.0)
        for part, grad in zip(self.pool, torch.autograd.grad(loss, pool), strict=True):
            part.grad = grad
        self.optimizer.step()
        return loss.item()

    @torch.no_grad()
    def _queries(self) -> list[Tensor]:
        self.model.eval()
        embed = self.model.bert.embeddings.word_embeddings
        return [self._run(embed(bare.ids), bare.attended, bare.mask_at)[0] for bare in self.bare]

    def _encode(self, pool: list[Tensor], batch: Batch, queries: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = pool
        weights = torch.softmax(queries @ keys.T / math.sqrt(keys.shape[1]), dim=-1)
        inputs = self.model.bert.embeddings.word_embeddings(batch.ids)
        columns = batch.prompt_at[:, None] + torch.arange(values.shape[1])
        inputs[torch.arange(len(inputs))[:, None], columns] = torch.tensordot(weights, values, 1)
        return self._run(inputs, batch.attended, batch.mask_at)

    def _run(self, inputs: Tensor, attended: Tensor, mask_at: Tensor) -> tuple[Tensor, Tensor]:
        if attended.numel() <= _MOST_TOKENS:
            return self._forward(inputs, attended, mask_at)
        size = _MOST_TOKENS // 4 // inputs.shape[1]
        chunks = zip(inputs.split(size), attended.split(size), mask_at.split(size), strict=True)
        outputs = [checkpoint(self._forward, *chunk, use_reentrant=False) for chunk in chunks]
        return torch.cat([o[0] for o in outputs]), torch.cat([o[1] for o in outputs])

    def _forward(self, inputs: Tensor, attended: Tensor, mask_at: Tensor) -> tuple[Tensor, Tensor]:
        """The feature at the mask, and each class's mean label-word logit."""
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

    def _loss(self, support: Tensor, states: Tensor, words: Tensor, scale: float) -> Tensor:
        ways = len(self.piece_ids)
        center = support.mean(0)
        means = (support - center).view(ways, -1, support.shape[1]).mean(1)
        cosines = functional.normalize(states - center) @ functional.normalize(means).T
        mix = self.recipe.mix
        probs = mix * (scale * cosines).softmax(-1) + (1 - mix) * words.softmax(-1)
        labels = torch.arange(ways).repeat_interleave(len(states) // ways)
        return functional.nll_loss(probs.log(), labels)
