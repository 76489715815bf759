"""The kinds of result."""

from enum import StrEnum


class Kind(StrEnum):
    """What was analysed. The value is the summary's `kind`."""

    CORTEX = "cortex"
    RETINA = "retina"
    EN_FACE = "retina_2d"
    CHORIOCAPILLARIS = "choriocapillaris"
    MASK = "mask"

    @property
    def is_eye(self) -> bool:
        return self in (Kind.RETINA, Kind.EN_FACE, Kind.CHORIOCAPILLARIS)
