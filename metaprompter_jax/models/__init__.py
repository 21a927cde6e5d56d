"""The Flax encoder and its checkpoints. Knows nothing of tasks."""
