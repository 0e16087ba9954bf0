class Refusal(Exception):
    """The model cannot be fetched, traced or expressed. The message says why."""
