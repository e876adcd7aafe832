"""Print the polynomial coefficients that tvm_ext's operators use, lowest degree first.

Each polynomial interpolates its function at the Chebyshev points of its interval, which comes
within a few percent of the best possible error.
"""

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

# name: (function, interval, degree)
FITS = {
    "cbrt float32": (lambda w: w ** (-2 / 3), (0.9, 1.116), 3),
    "cbrt float64": (lambda w: w ** (-2 / 3), (0.9, 1.116), 6),
}


def main():
    for name, (function, interval, degree) in FITS.items():
        fit = Chebyshev.interpolate(function, degree, interval).convert(kind=Polynomial)
        x = np.linspace(*interval, 100_000)
        error = np.abs(fit(x) / function(x) - 1).max()
        print(f"{name}: relative error {error:.1e}\n    {tuple(fit.coef.tolist())}")


if __name__ == "__main__":
    main()
