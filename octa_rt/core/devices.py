"""The names of the devices that networks run on."""

import re

from octa_rt.core.errors import InputError


def checked_device(device: str) -> str:
    if not (isinstance(device, str) and re.fullmatch("auto|cpu|cuda(:[0-9]{1,3})?", device)):
        raise InputError(
            f"The device must be auto, cpu, cuda, or cuda:N as `octa-rt doctor` lists it, not {device!r}."
        )
    return device


def split_device(device: str) -> tuple[str, int]:
    """`cpu` or `cuda`, and CUDA's number of the card, which is 0 unless one is named."""
    kind, _, number = device.partition(":")
    return kind, int(number or 0)
