"""The operations a `Step` may name: all that a renderer has to know.

Steps run in order, and all of them run: a branch has become a `select`. Operands have the step's
own type unless said otherwise. NumPy's corner cases have been spelled out in further steps, so a
precondition below always holds.

    parameter, slot, literal    no operands; `detail` is the number, or the literal's bits
    select(c, a, b)             `a if c else b`, of any type; `c` is a bool
    bitcast(a)                  the same bits as another type of that width, never bool
    cast(a)                     integers wrap; a float saturates to an integer and NaN gives 0;
                                non-zero is true; 16-bit floats go only to and from float32
    add, subtract, multiply     integers wrap; floats round after each step
    divide                      integers truncate, and the divisor is neither 0 nor -1
    remainder                   of that integer division
    negative                    floats
    fma(a, b, c)                `a * b + c` of float32, rounded once
    and, or, xor                bools and integers
    shift_left, shift_right     integers, by less than the width; signed ones shift arithmetically
    less, less_equal, equal     two operands of one type give a bool; false if either is NaN
    gcd                         unsigned integers
    any name in `MATHS`         C's function of that name
    load(ok, address)           the scalar at an int64 address if `ok`, else zero and no access
    check(ok, record, what, value, bound)
                                `ok`; if it is false, the three int64 go to the error record at
                                the address `record`, unless that is claimed (see `errors.py`)

Only `select`, `bitcast`, `cast`, `load` and the steps without operands see 16-bit floats.
"""

EXACT_MATHS = frozenset(
    {"ceil", "copysign", "fabs", "floor", "fmod", "nextafter", "rint", "sqrt", "trunc"}
)
"""Functions with one right answer, so that every back end gives the same bits."""

MATHS = EXACT_MATHS | (
    {"acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "sin", "sinh"}
    | {"cbrt", "exp", "exp2", "expm1", "hypot", "log", "log10", "log1p", "log2", "pow"}
    | {"tan", "tanh"}
)
