"""The authors' three MATLAB files, pinned to one commit."""

from pathlib import Path

import pooch

from octa_rt.core.errors import InputError

REPOSITORY = "optobrain/adp-1-3xtg-cortex"
COMMIT = "3ef409b2672b74ae24228db223d8ab59c2968fe4"
URL = f"https://raw.githubusercontent.com/{REPOSITORY}/{COMMIT}/Capillary%20Graph/"
FILES = {"enhvess": "net_reg.mat", "segvess": "net12_16_final.mat", "convess": "corrnet_3layers.mat"}
SHA256 = {
    "net_reg.mat": "f315e6d3c95e281d1328e48f39a17b6b95b0d8cc7cd45842f136c7e3fc00ac0c",
    "net12_16_final.mat": "48e5d7ff4d85e6189a6bb2e3d115d567cbebc7eebcd2153bbc1e339c8de5b6e5",
    "corrnet_3layers.mat": "a1bfbee5de3e41fe4222bbc9a37606547594fac2b41a83d666af41dc2cbb6389",
}


def download(url: str = URL, cache: Path | None = None) -> Path:
    """The folder that holds the files, fetched unless they are there already."""
    folder = cache or Path(pooch.os_cache("octa_rt"))
    for name, digest in SHA256.items():
        try:
            pooch.retrieve(url + name, f"sha256:{digest}", fname=name, path=folder)
        except ValueError:
            raise InputError(
                f"The download of {url}{name} has the wrong SHA-256 and was discarded."
            ) from None
        except OSError as error:
            raise InputError(
                f"{url}{name} could not be downloaded ({type(error).__name__}). Fetch {', '.join(SHA256)} on "
                "another computer, and name their folder with --from DIR."
            ) from None
    return folder
