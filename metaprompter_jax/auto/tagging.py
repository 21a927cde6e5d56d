"""What `auto` does differently where a text may have several tags, or none."""

import numpy as np
from jaxtyping import Float

from metaprompter_jax.auto.views import EncodedLabels, LinearFit, View
from metaprompter_jax.runtime.decision import DecisionRule

# Of a text and the name of a tag that it does not have.
_USUAL_COSINE = 0.15
_USUAL_THRESHOLD = 0.3  # Where no left-out example has a tag.


def for_tags(view: View, transformers: int) -> View:
    """Removes the level of a view's scores, which a softmax ignores but a sigmoid does not.

    The hyperparameters were learned for a softmax, so the view keeps its default prior.
    """
    weights, bias, held_out = view.fit
    # Among a few tags, a text that is like them all may well have them all.
    share = (len(bias) - 1) / (len(bias) + 3)
    weights, bias, held_out = (
        x - share * x.mean(axis=-1, keepdims=True) for x in (weights, bias, held_out)
    )
    usual = (1 - share) * _USUAL_COSINE * (view.key in ("means", "names"))
    level = held_out.mean() if held_out.size else usual
    prior = view.prior._replace(mean=view.prior.mean / transformers)
    return view._replace(prior=prior, fit=LinearFit(weights, bias - level, held_out - level))


def tag_rule(
    held_out: Float[np.ndarray, "checked classes"], labels: EncodedLabels, other: int | None
) -> DecisionRule:
    """Sets the tags' threshold to half the best left-out F1.

    That is optimal for calibrated probabilities (Lipton et al., 2014), and steadier than the
    threshold at which the left-out examples happen to peak.
    """
    threshold, targets = _USUAL_THRESHOLD, labels.targets
    if targets.any():
        right = np.cumsum(targets.ravel()[np.argsort(-held_out, axis=None)])
        best = np.max(2 * right / (np.arange(1, len(right) + 1) + targets.sum()))
        threshold = max(float(best) / 2, _USUAL_THRESHOLD / 2)
    always = bool(len(labels.checked) and labels.in_scope.all())
    return DecisionRule(tag_threshold=threshold, always_tags=always, other=other)
