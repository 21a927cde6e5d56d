"""The public name of the class that runs an export."""
