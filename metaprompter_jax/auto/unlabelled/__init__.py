"""What a pile of unlabelled texts adds: texts to label, guessed labels and a better scope."""
