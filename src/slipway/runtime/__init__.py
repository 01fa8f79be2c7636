"""The `slipway-transformers` model server: OpenAI's routes in front of the transformers library."""


class LoadError(Exception):
    """The server cannot start; the message is one line that says why."""
