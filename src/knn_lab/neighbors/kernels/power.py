"""x^p as 2^(p log2 x) in SIMD code, since libm's pow handles one lane at a time."""

import math

import numpy as np

from knn_lab.neighbors.kernels.simd import F32, F64, I32, I64, IRValue

# |ln(approximate x^p / x^p)| <= p * LOG_ERROR + EXP_ERROR
LOG_ERROR, EXP_ERROR = 3.7e-3, 8e-4
# Minimax polynomials on 1 <= m < 2, highest degree first.
_LOG_CORRECTION = (-0.344854, 1.024684, -0.674891)  # log2(m) - (m - 1)
_EXP_CORRECTION = (-0.106449, 0.707491, -1.377333, 1.775628)  # 2^(m - 1) / m
_ONE_BITS, _INFINITY_BITS = 127 << 23, 255 << 23  # of a float32
_SQRT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))


def emit_add_approximate_pow(total: IRValue, base: IRValue, p: IRValue) -> IRValue:
    """Return total + base^p in float32, for base >= 0. A power is at least about 2^-126.

    A float's bits are a fixed-point logarithm, up to a function of its mantissa.
    """

    def evaluate_on_mantissa(bits: IRValue, coefficients: list[IRValue]) -> IRValue:
        mantissa, result = ((bits & 0x7FFFFF) | _ONE_BITS).view(F32), coefficients[0]
        for coefficient in coefficients[1:]:
            result = mantissa.multiply_add(result, coefficient)
        return result

    coefficients = [p * (coefficient * 2.0**23) for coefficient in _LOG_CORRECTION]
    coefficients[-1] -= (p - 1.0) * float(_ONE_BITS)
    bits = base.view(I32)
    logarithm = bits.astype(F32).multiply_add(p, evaluate_on_mantissa(bits, coefficients))
    bits = logarithm.maximum(2.0**23 + 2**20).minimum(float(_INFINITY_BITS)).astype(I32)
    correction = evaluate_on_mantissa(bits, list(map(base.broadcast_like, _EXP_CORRECTION)))
    return bits.view(F32).multiply_add(correction, total)


def emit_pow(base: IRValue, p: IRValue) -> IRValue:
    """Return base^p in float64, for base >= 0, with a relative error near 2^-52 |p log2 base|.

    It uses no fused multiply-add, so every CPU gives the same bits. A result is at least 2^-1022
    unless `base` is 0.
    """

    def evaluate_series(x: IRValue, coefficients: list[float]) -> IRValue:
        result = x.broadcast_like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = result * x + coefficient
        return result

    is_tiny = base < 2.0**-1000  # scaling makes a subnormal number normal
    bits = (base * 2.0**100).where(is_tiny, base).view(I64)
    biased_exponent = (bits + ((1023 << 52) - _SQRT_HALF_BITS)) >> 52
    mantissa = (bits - ((biased_exponent - 1023) << 52)).view(F64)  # from √½ to √2
    bias = base.broadcast_like(1123.0).where(is_tiny, 1023.0)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    atanh_series = [2 / math.log(2) / (2 * i + 1) for i in range(10)]
    logarithm = biased_exponent.astype(I32).astype(F64) - bias
    logarithm += ratio * evaluate_series(ratio * ratio, atanh_series)
    logarithm = (logarithm * p).maximum(-1022.0).minimum(1024.0)
    exponent = logarithm.call("rint")
    exp2_series = [math.log(2) ** i / math.factorial(i) for i in range(14)]
    scale = ((exponent + 1023.0).astype(I32).astype(I64) << 52).view(F64)
    result = scale * evaluate_series(logarithm - exponent, exp2_series)
    return result.where((base > 0.0) & (base < np.inf), base)
