class InputError(ValueError):
    """A file or an option that cannot be used. The message says where."""

    def __init__(self, message: str) -> None:
        # It may quote a whole call or cell. The place comes first, and the reason last.
        super().__init__(f"{message[:500]} ... {message[-300:]}" if message[1000:] else message)
