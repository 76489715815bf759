"""Refusing a scan that was read the wrong way round, with the options that read it rightly."""

from octa_rt.core.errors import InputError
from octa_rt.io.depth_axis import depth_by_layers, depth_by_tails
from octa_rt.io.volume import Volume

CONFIRMED, NO_SIGN, CONTRADICTED = "confirmed by the tails", "no sign either way", "contradicted by the tails"
NOT_CHECKED = "not checked"


def check_cortex_orientation(volume: Volume) -> str:
    """What the tails say of the scan's orientation. Axes that the user stated stand, but they state no direction."""
    found = depth_by_tails(volume.data)
    if found is None:
        return NO_SIGN
    axis, is_reversed = found
    flip: str = volume.record.get("flip") or ""
    if axis and volume.record["axes_given"]:
        return CONTRADICTED
    if axis:
        raise _other_axis(volume, axis, " --flip z" if is_reversed != ("zyx"[axis] in flip) else "")
    if is_reversed:
        right = flip.replace("z", "") if "z" in flip else "z" + flip
        advice = f"Give --flip {right} (flip={right!r} in Python)" if right else "Read it without flipping"
        raise InputError(
            f"Depth seems to run upwards in {volume.name}: the vessels' tails point to the first slice. {advice}. "
            "If it is the right way up, give --no-orientation-check (check_orientation=False)."
        )
    return CONFIRMED


def check_retina_axes(volume: Volume) -> None:
    """Refuse an eye whose layers lie along another axis than depth, unless the user stated the axes."""
    if not volume.record["axes_given"] and (axis := depth_by_layers(volume.data)):
        raise _other_axis(volume, axis, "")


def _other_axis(volume: Volume, axis: int, flip: str) -> InputError:
    assumed = volume.record["axes"]
    depth = assumed.index("zyx"[axis])
    likely = list(assumed.replace("z", ""))
    likely.insert(depth, "z")
    return InputError(
        f"The axes of {volume.name} were taken as {assumed}, but depth seems to run along its "
        f"{('first', 'second', 'third')[depth]} axis. Give --axes {''.join(likely)}{flip} if so, or "
        f"--axes {assumed} if the order is right (axes={' and flip=' * bool(flip)} in Python)."
    )
