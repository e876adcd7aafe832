"""A compiled model, its signature and its file. It knows no front end."""

from ._archive import is_saved_model
from ._model import Model, checked_threads, compile_source, open_model
from ._signature import Signature
from ._source import MemberReader

__all__ = ["Model"]
