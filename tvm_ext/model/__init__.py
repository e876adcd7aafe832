"""A compiled model, its signature, its file and its cache. It knows no front end."""

from ._archive import is_saved_model
from ._cache import open_cache
from ._conditions import Term
from ._effects import Effects
from ._model import Model, checked_threads, compile_source, open_model, origin_of, signature_of
from ._profile import Profile
from ._recipe import Recipe
from ._signature import Signature
from ._source import MemberReader, Source
