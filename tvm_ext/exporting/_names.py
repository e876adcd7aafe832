"""What may be a name in C. Nothing else of a user's text reaches the source."""

import ctypes
import re
import urllib.parse
from collections.abc import Iterable

from ..errors import InvalidValueError

# C's and C++'s own words, and what compilers and the usual headers define as macros.
_RESERVED = re.compile(
    r"alignas|alignof|and|and_eq|asm|assert|auto|bitand|bitor|bool|break|case|catch|char|class"
    r"|co_await|co_return|co_yield|compl|complex|concept|const|consteval|constexpr|constinit"
    r"|continue|decltype|default|delete|do|double|else|enum|errno|explicit|export|extern|false"
    r"|float|for|friend|goto|i386|if|imaginary|inline|int|linux|long|main|mutable|namespace|new"
    r"|noexcept|noreturn|not|not_eq|nullptr|offsetof|operator|or|or_eq|private|protected|public"
    r"|register|requires|restrict|return|short|signed|sizeof|static|static_assert|std|stderr|stdin"
    r"|stdout|struct|switch|template|this|thread_local|throw|true|try|typedef|typeid|typename"
    r"|typeof|typeof_unqual|union|unix|unsigned|using|virtual|void|volatile|while|xor|xor_eq"
    r"|math_errhandling|sched_priority|sa_handler|sa_sigaction|st_[acm]time|si_[a-z]+"
    r"|(const|dynamic|reinterpret|static)_cast|va_\w+|\w+_t"
)
_LONGEST = 48


def check_function_name(name: str) -> None:
    """Refuse a folder's name that the C function cannot have."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        cause = "it must start with a letter, and have only letters, digits and underscores"
    elif _RESERVED.fullmatch(name) or name.lower().startswith("tvm_"):
        cause = "it is a reserved word"
    elif any(hasattr(ctypes.CDLL("libm.so.6"), name + end) for end in ("", "_error")):
        cause = "the C library has that name"  # a look-up in libm goes on to libc
    else:
        return
    raise InvalidValueError(f"the folder's name, {name!r}, is the C function's, but {cause}")


def identifier(text: str) -> str:
    """Lower-case letters, digits and single underscores. Most macros are in upper case."""
    words = "_".join(re.findall(r"[a-z0-9]+", text.lower()))[:_LONGEST].rstrip("_")
    return words if words[:1].isalpha() else f"x_{words}".rstrip("_")


def parameter_names(texts: Iterable[str]) -> list[str]:
    """A different identifier for each, none of them reserved."""
    names: list[str] = []
    for text in texts:
        name = stem = identifier(text)
        number = 1
        while name in names or _RESERVED.fullmatch(name):
            name, number = f"x_{stem}" if number == 1 else f"x_{stem}_{number}", number + 1
        names.append(name)
    return names


def quoted(text: str) -> str:
    """For a comment: whatever could end one, or join two lines, is escaped as in a URL."""
    return urllib.parse.quote(text[: 2 * _LONGEST], safe="/:", errors="replace")
