"""The one exception that the command line turns into plain words."""


class Failure(Exception):
    """Something the user can fix. Its text says what is wrong and, where it can, what to do."""

    exit_code = 1


class BadInput(Failure):
    """A config or another file that cannot be used."""

    exit_code = 2
