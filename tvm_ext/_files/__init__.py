"""Reading and writing users' files."""

from ._contents import Contents, release, set_aside
from ._reading import CHECKPOINT, blame, check_not_impostor
from ._writing import PathLike, as_path, check_destination, replacing
