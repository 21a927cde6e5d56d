"""The prompt pool, verbalizers and MAML: pure functions of arrays."""
