class Refusal(Exception):
    """Why a model cannot be read, as a clause that a message can end in."""


class Inexpressible(Refusal):
    """The model ran, and its attention fits no axes."""
