"""How a backend says that it cannot do something."""


class Unsupported(Exception):
    """Refuses a case or, while a backend starts, all of them. The message says why."""


class WrongDevice(Unsupported):
    """The backend was not made for this device. That alone fails no run that names it."""


class BadOption(Exception):
    """Stops the run before it begins, as any bad input does."""
