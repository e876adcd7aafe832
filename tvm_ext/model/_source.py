"""What a model needs of a front end."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeAlias

import tvm

from .._files import Contents
from ._signature import Signature


class Source(Protocol):
    """All that it takes to compile a model, in its front end's own terms."""

    @property
    def signature(self) -> Signature: ...

    def to_relax(self) -> tvm.IRModule:
        """A module whose `main` takes the signature's inputs."""

    def widened_for(self, refusal: Exception) -> "Source | None":
        """A slower form of this source that takes the call which was refused, if it has one."""

    def identity(self) -> Iterable[Contents] | None:
        """All that `to_relax` depends on, but the shapes and tvm_ext. None if that is not known."""

    def members(self) -> dict[str, Contents]:
        """What a saved model keeps of it, by name."""

    def description(self) -> dict[str, Any]:
        """What a saved model's manifest says of it. Its `kind` names the front end."""

    def with_converters(self) -> "Source":
        """This source, bound to the converters that it was saved with. Raises if one is missing."""

    @classmethod
    def read(cls, member: "MemberReader", manifest: Mapping[str, Any]) -> "Source":
        """The inverse of `members` and `description`."""


# From a member's name, and the most bytes that it may have, to its bytes in pieces.
MemberReader: TypeAlias = Callable[[str, int | None], Iterator[bytes]]
# From a saved model's members, and its manifest, to its source.
SourceReader: TypeAlias = Callable[[MemberReader, Mapping[str, Any]], Source]
