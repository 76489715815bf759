"""The choices that can change a retina's result, and the facts about one eye."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal

from octa_rt.core.errors import InputError
from octa_rt.core.settings import Settings

_AXIAL_LENGTHS_MM = (14, 40)
_PRINCIPAL_POINT_MM = 1.82


@dataclass(frozen=True)
class RetinaSettings(Settings):
    """`analyze_retina` and `RetinaPipeline.run` take these as keyword arguments."""

    vessels: Literal["all", "large"] = "all"
    """Whether the masks hold the capillaries too."""

    brightness: float | None = None
    """One factor for all depth slices, such as the paper's 2, on a scale on which the scan's brightest voxel is
    white. None works out each slice's own."""

    assumed_axial_length_mm: float = 23.95
    """The eye for which the scanner states its lateral spacing. This is Optovue's."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("vessels", "all", "large")
        self._check_number("assumed_axial_length_mm", *_AXIAL_LENGTHS_MM)
        if self.brightness is not None:
            self._check_number("brightness", 0.1, 100)


def lateral_scale(axial_length_mm: float | None, assumed_mm: float) -> float:
    """The true size on the retina over the stated one (Bennett, Rudnicka and Edgar 1994)."""
    if axial_length_mm is None:
        return 1.0
    least, most = _AXIAL_LENGTHS_MM
    if not (isinstance(axial_length_mm, Real) and least <= axial_length_mm <= most):
        raise InputError(
            f"The eye's axial length must be from {least} to {most} mm, not {axial_length_mm!r}."
        )
    return (axial_length_mm - _PRINCIPAL_POINT_MM) / (assumed_mm - _PRINCIPAL_POINT_MM)


SLABS = ("inner", "superficial", "deep", "choriocapillaris")
"""What a single en-face image can show."""


@dataclass(frozen=True)
class EyeFacts:
    """What the user knows of one scan. Unlike the settings, it differs within a study."""

    eye: str | None = None
    axial_length_mm: float | None = None
    slab: str | None = None

    def __post_init__(self) -> None:
        for name, choices, hint in (
            ("eye", ("od", "os"), "od (right) or os (left)"),
            ("slab", SLABS, " or ".join(SLABS)),
        ):
            if (value := getattr(self, name)) is not None:
                if str(value).lower() not in choices:
                    raise InputError(f"The {name} must be {hint}, not {value!r}.")
                object.__setattr__(self, name, value.lower())

    def side(self, laterality: str | None, name: str) -> str | None:
        """The eye, where the file `name` states the `laterality` or none."""
        if self.eye and laterality and self.eye != laterality:
            raise InputError(
                f"{name} is of the eye {laterality} by its header, but {self.eye} was given. Correct or omit that."
            )
        return self.eye or laterality
