"""float16 for PoCL, whose compiler has the type but whose library has no function of it."""

from collections.abc import Iterator

_SCALARS = "half float double char uchar short ushort int uint long ulong"
_UNARY = "exp exp2 exp10 log log2 log10 sqrt tanh sin cos erf fabs floor ceil trunc round rint"
_BINARY = "min max pow fmod"
_FUNCTION = "static inline __attribute__((overloadable))"


def _lines() -> Iterator[str]:
    yield "#pragma OPENCL EXTENSION cl_khr_fp16 : begin"
    yield "#pragma OPENCL EXTENSION cl_khr_fp16 : enable"
    yield "#define cl_khr_fp16 1"
    for name in _SCALARS.split():
        yield f"#undef convert_{name}\n#define convert_{name}(x) (({name})(x))"
    for name in _UNARY.split():
        yield f"{_FUNCTION} half {name}(half x) {{ return {name}((float)x); }}"
    for name in _BINARY.split():
        yield f"{_FUNCTION} half {name}(half x, half y) {{ return {name}((float)x, (float)y); }}"
    yield f"{_FUNCTION} half select(half no, half yes, short which) {{ return which ? yes : no; }}"
    for n in (2, 4, 8, 16):
        yield f"typedef half half{n} __attribute__((ext_vector_type({n})));"
        for name in (f"half{n}", f"float{n}"):
            yield f"#undef convert_{name}"
            yield f"#define convert_{name}(x) __builtin_convertvector(x, {name})"
        each = f"for (int k = 0; k < {n}; ++k)"
        for space in ("__global", "__local", "__private"):
            yield f"{_FUNCTION} half{n} vload{n}(size_t i, const {space} half* p)"
            yield f"{{ half{n} v; {each} v[k] = p[i * {n} + k]; return v; }}"
            yield f"{_FUNCTION} void vstore{n}(half{n} v, size_t i, {space} half* p)"
            yield f"{{ {each} p[i * {n} + k] = v[k]; }}"


HALF_LIBRARY = "".join(f"{line}\n" for line in _lines())
