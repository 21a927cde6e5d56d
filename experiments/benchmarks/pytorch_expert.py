"""The paper's first-order step as a PyTorch expert would write it for a GPU.

It has bfloat16 layers with one product for Q, K and V, fused attention, `torch.compile` on the
layer, the last layer at the mask alone, all tasks in one batch, and one CUDA graph for the step.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import BertForMaskedLM

from experiments.benchmarks.pytorch_step import Batch, PyTorchTask, pad, task_loss
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.settings.meta_training import Recipe, Schedule


class LayerWeights(NamedTuple):
    """A BERT layer's parameters. Each field is a weight and a bias."""

    qkv: list[Tensor]
    output: list[Tensor]
    attention_norm: list[Tensor]
    up: list[Tensor]
    down: list[Tensor]
    output_norm: list[Tensor]


def layer(
    x: Tensor, attended: Tensor, at: Tensor | None, weights: LayerWeights, heads: int
) -> Tensor:
    """Runs a BERT layer on (texts, width, hidden). With `at`, only that token of each goes on."""
    q, k, v = functional.linear(x, *weights.qkv).unflatten(-1, (3, heads, -1)).unbind(2)
    if at is not None:
        q, x = q.take_along_dim(at[:, None, None, None], 1), x.take_along_dim(at[:, None, None], 1)
    by_head = (part.transpose(1, 2) for part in (q, k, v))
    mixed = functional.scaled_dot_product_attention(*by_head, attended[:, None, None])
    x = x + functional.linear(mixed.transpose(1, 2).flatten(2), *weights.output)
    x = functional.layer_norm(x, x.shape[-1:], *weights.attention_norm, eps=1e-12)
    x = x + functional.linear(functional.gelu(functional.linear(x, *weights.up)), *weights.down)
    return functional.layer_norm(x, x.shape[-1:], *weights.output_norm, eps=1e-12)


class ExpertStep:
    """The step. Every call repeats the tasks that `prepare` was given."""

    def __init__(self, model: str, keys: np.ndarray, values: np.ndarray) -> None:
        self.model = BertForMaskedLM.from_pretrained(model).to(torch.get_default_device())
        self.model.requires_grad_(False).eval()
        self.is_cuda = self.model.device.type == "cuda"
        self.layers = list(map(_layer_weights, self.model.bert.encoder.layer))
        self.layer = torch.compile(layer, dynamic=False) if self.is_cuda else layer
        self.pool = [torch.tensor(part, requires_grad=True) for part in (keys, values)]
        self.recipe, schedule = Recipe(), Schedule()
        self.optimizer = torch.optim.AdamW(
            self.pool,
            schedule.outer_rate,
            weight_decay=schedule.weight_decay,
            fused=True,
            capturable=self.is_cuda,
        )

    def prepare(self, tasks: Sequence[PyTorchTask]) -> float:
        """Pads, caches q(x), compiles and captures the graph. Gives the first step's loss."""
        self.tasks, self.support_texts = len(tasks), len(tasks[0].support)
        supports = [text for task in tasks for text in task.support]
        everything = [text for task in tasks for text in (*task.support, *task.query)]
        self.support, self.everything = self._side(supports), self._side(everything)
        pieces = torch.tensor(np.stack([task.pieces.ids for task in tasks]), dtype=torch.long)
        shares = torch.tensor(np.stack([task.pieces.weights for task in tasks]))
        decoder = self.model.cls.predictions.decoder
        self.word_vectors = (decoder.weight[pieces] * shares[..., None]).sum(2)
        self.word_biases = (decoder.bias[pieces] * shares).sum(2)
        if not self.is_cuda:
            return self._step().item()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.synchronize()
            losses = [self._step().item() for _ in range(3)]
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.loss = self._step()
        return losses[0]

    def __call__(self, steps: int) -> float:
        """Queues that many steps, and gives the last one's loss."""
        for _ in range(steps):
            if self.is_cuda:
                self.graph.replay()
            else:
                self.loss = self._step()
        return self.loss.item()

    def _side(self, texts: Sequence[Tokens]) -> tuple[Batch, Tensor]:
        """Gives the padded texts, and each one's q(x)."""
        rows, length = range(len(texts)), self.recipe.prompt_length
        width = math.ceil(max(len(text.ids) for text in texts) / 8) * 8
        bare = pad(texts, rows, 0, width)
        with torch.no_grad():
            states = self.model.bert(bare.ids, bare.attended).last_hidden_state
        return pad(texts, rows, length, width), states[bare.rows, bare.mask_at].unflatten(
            0, (self.tasks, -1)
        )

    def _step(self) -> Tensor:
        pool = [part.detach().expand(self.tasks, *part.shape) for part in self.pool]
        for _ in range(self.recipe.inner_steps):
            pool = [part.detach().requires_grad_() for part in pool]
            states, words = self._encode(pool, *self.support)
            grads = torch.autograd.grad(self._losses(states, states, words, 1.0).sum(), pool)
            pool = [x - self.recipe.inner_rate * grad for x, grad in zip(pool, grads, strict=True)]
        pool = [part.detach().requires_grad_() for part in pool]
        states, words = self._encode(pool, *self.everything)
        cut = self.support_texts
        loss = self._losses(states[:, :cut], states[:, cut:], words[:, cut:], 10.0).mean()
        for part, grads in zip(self.pool, torch.autograd.grad(loss, pool), strict=True):
            part.grad = grads.sum(0)
        self.optimizer.step()
        return loss.detach()

    def _encode(self, pool: list[Tensor], batch: Batch, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Gives the features at the mask and the label-word logits, as (tasks, texts, size)."""
        (keys, values), embeddings = pool, self.model.bert.embeddings
        weights = torch.softmax(queries @ keys.mT / math.sqrt(keys.shape[-1]), dim=-1)
        prompts = torch.einsum("btp,bplh->btlh", weights, values).flatten(0, 1)
        columns = batch.prompt_at[:, None, None] + torch.arange(values.shape[2])[:, None]
        x = embeddings.word_embeddings(batch.ids).scatter(1, columns.expand_as(prompts), prompts)
        x = embeddings(inputs_embeds=x).bfloat16()
        for weights in self.layers:
            at = batch.mask_at if weights is self.layers[-1] else None
            x = self.layer(x, batch.attended, at, weights, self.model.config.num_attention_heads)
        states = x.float().reshape(self.tasks, -1, x.shape[-1])
        transformed = self.model.cls.predictions.transform(states)
        return states, transformed @ self.word_vectors.mT + self.word_biases[:, None]

    def _losses(self, support: Tensor, states: Tensor, words: Tensor, scale: float) -> Tensor:
        return task_loss(support, states, words, scale, self.recipe.mix)


def _layer_weights(block: torch.nn.Module) -> LayerWeights:
    def joined(*modules: torch.nn.Module) -> list[Tensor]:
        return [
            torch.cat([getattr(module, name) for module in modules]).bfloat16()
            for name in ("weight", "bias")
        ]

    attention = block.attention.self
    return LayerWeights(
        qkv=joined(attention.query, attention.key, attention.value),
        output=joined(block.attention.output.dense),
        attention_norm=joined(block.attention.output.LayerNorm),
        up=joined(block.intermediate.dense),
        down=joined(block.output.dense),
        output_norm=joined(block.output.LayerNorm),
    )
