"""Python names that are the likeliest to mean something else in C, Metal or CUDA."""

import keyword
import re
from functools import cache

import axisfold as af
from axisfold.backends import LANGUAGES, Options, find_language
from axisfold.language.signature import CALL_OPTIONS

RESERVED = """
    alignas asm auto bitand char compl constexpr default delete double explicit extern float friend
    goto inline int long namespace new operator register restrict signed sizeof static struct switch
    template this typedef union unsigned virtual void volatile xor _Bool _Atomic __attribute__
    NULL EOF NAN INFINITY I M_PI INT32_MAX errno linux unix i386 stdin signgam near far y0 j1
    kernel device constant thread threadgroup half vertex float4 metal threadIdx blockDim warpSize
    self größe é u00e9 λ 重み _1 __ __LINE__
"""
DERIVED = "{}_ _{} {}__ {}_2 in_{} staged_{} table_{} step_in_{} {}_stride {}_strides"


def generated_words():
    """Every identifier in the libraries of an op with a table, a fold, a scan and a top-k."""

    @af.op(["u8"], packed=True)
    def sample(x, scale: float):
        shares = af.table(256, lambda at: at * 0.5, "f32")[x]
        return af.cumsum(shares * scale) / af.sum(af.exp(shares)), af.top_k(x, 2)[0]

    libraries = [
        find_language(each).files("af", [sample.declaration()], Options()) for each in LANGUAGES
    ]
    text = "\n".join(text for library in libraries for text in library.values())
    # A macro's pasted pieces are not whole identifiers.
    code = re.sub(r"/\*.*?\*/|//[^\n]*|\b\w+(##\w+)+", "", text, flags=re.S)
    return re.findall(r"\b[A-Za-z_]\w*", code)


_words = cache(generated_words)


def hostile_names(draw, count):
    """Distinct names. Some differ from an earlier one as the generators' derived names do."""
    names = []
    while len(names) < count:
        name = draw.choice(RESERVED.split() if draw.random() < 0.3 else _words())
        if names and draw.random() < 0.3:
            name = draw.choice(DERIVED.split()).format(draw.choice(names))
        if name not in (*names, *CALL_OPTIONS) and not keyword.iskeyword(name):
            names.append(name)
    return names
