"""The exceptions that callers are meant to catch."""


class InputError(ValueError):
    """The input or an option cannot be used. The message names the cause and the way out."""


class DeviceError(InputError):
    """The device that was asked for does not work on this computer."""


class Cancelled(Exception):
    """The caller set the `cancel` event."""
