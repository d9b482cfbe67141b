class InputError(ValueError):
    """A file or an option that cannot be used. The message says where."""
