"""The model families, by the `model_type` in a checkpoint's config.json."""

from metaprompter_jax.models.families import bert, deberta, distilbert, gpt2, modernbert

FAMILIES = {
    "bert": bert.BERT,
    "roberta": bert.ROBERTA,
    "xlm-roberta": bert.XLM_ROBERTA,
    "distilbert": distilbert.DISTILBERT,
    "modernbert": modernbert.MODERNBERT,
    "mpnet": bert.MPNET,
    "deberta-v2": deberta.DEBERTA,
    "gpt2": gpt2.GPT2,
}
