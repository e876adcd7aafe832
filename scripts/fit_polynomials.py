"""Print the polynomial coefficients that tvm_ext's operators use, lowest degree first.

Each is a least-squares fit at the Chebyshev points of its interval, which comes close to the best
possible error. The weight turns the polynomial's error into the relative error of the result.
"""

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev
from scipy.special import erf, erfc


def inverse_root_squared(w):
    return w ** (-2 / 3)


def erf_rate(t):
    """erf(t) is 1 - exp(-t * erf_rate(t))."""
    return -np.log(erfc(t)) / t


# name: (function, weight, interval, degree, number of points)
FITS = {
    "cbrt float32": (inverse_root_squared, lambda w: w ** (2 / 3), (0.9, 1.116), 3, 4),
    "cbrt float64": (inverse_root_squared, lambda w: w ** (2 / 3), (0.9, 1.116), 6, 7),
    "erf float32": (erf_rate, lambda t: t * erfc(t) / erf(t), (1e-6, 4), 7, 200),
}


def main():
    for name, (function, weight, interval, degree, count) in FITS.items():
        x = np.interp(chebyshev.chebpts1(count), (-1, 1), interval)
        fit = Chebyshev.fit(x, function(x), degree, interval, w=weight(x)).convert(kind=Polynomial)
        x = np.linspace(*interval, 100_000)
        error = np.abs((fit(x) - function(x)) * weight(x)).max()
        print(f"{name}: relative error {error:.1e}\n    {tuple(fit.coef.tolist())}")


if __name__ == "__main__":
    main()
