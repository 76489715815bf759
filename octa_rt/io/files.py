"""The files that hold a scan."""

from pathlib import Path

from octa_rt.io.formats.opening import is_slice


def files_of(source: Path) -> list[Path]:
    """Those whose change may change the voxels of the scan `source`: a folder's slices, or a header and its data."""
    if source.is_dir():
        return sorted(filter(is_slice, source.iterdir()))
    if source.suffix.lower() in (".nhdr", ".nrrd"):
        from octa_rt.io.formats.nrrd import read_header
    elif source.suffix.lower() in (".mhd", ".mha"):
        from octa_rt.io.formats.metaimage import read_header
    else:
        return [source]
    return list(dict.fromkeys([source, *read_header(source)[1].files]))
