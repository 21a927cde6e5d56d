"""The errors and notices that an export shares with the package."""


class InputError(ValueError):
    """A mistake that the user can mend. The command line shows its message without a traceback.

    Example:
        >>> try:
        ...     FewShotClassifier().fit(["Only one text"], ["one", "two"])
        ... except InputError as error:
        ...     print(error)
        There are 1 texts but 2 labels.
    """


class Notice(UserWarning):
    """The work goes on, but the user should know.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=Notice):
        ...     labels = classifier.predict(["cat " * 1000])  # No word of its being cut.
    """


class TextsCut(Notice):
    """Some texts were longer than the limit. Carries the count, so that batches can be summed."""

    def __init__(self, count: int, limit: int) -> None:
        super().__init__(count, limit)
        self.count, self.limit = count, limit

    def __str__(self) -> str:
        texts = "1 text was" if self.count == 1 else f"{self.count:,} texts were"
        return f"{texts} cut to {self.limit} tokens."
