"""The two classifiers, the table of methods, saving and loading."""
