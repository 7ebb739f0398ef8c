"""Simulated data for tests and benchmarks, made without the package."""

import numpy as np
import pandas as pd

PSI = np.array([[0.3, 0.02], [0.02, 0.03]])


def mixture(n, lines, psi, resid, shares, seed, visits=5, missing=0.2, jitter=0.0):
    """Linear growth in each class. ``psi`` and ``resid`` broadcast over classes (and occasions)."""
    random, lines = np.random.default_rng(seed), np.asarray(lines, float)
    classes = len(lines)
    group = random.choice(classes, n, p=shares)
    roots = np.linalg.cholesky(np.broadcast_to(psi, (classes, 2, 2)))
    own = lines[group] + np.einsum("nab,nb->na", roots[group], random.normal(size=(n, 2)))
    time = np.arange(visits) + jitter * random.uniform(-1, 1, (n, visits))
    sd = np.sqrt(np.broadcast_to(resid, (classes, visits)))[group]
    y = own[:, :1] + own[:, 1:] * time + sd * random.normal(size=(n, visits))
    y[random.random(y.shape) < missing] = np.nan
    return pd.DataFrame(
        {
            "id": np.repeat(np.arange(1, n + 1), visits),
            "wave": np.tile(np.arange(visits), n),
            "time": time.ravel(),
            "y": y.ravel(),
            "true_class": np.repeat(group + 1, visits),
        }
    )


def three(n=1000, seed=0, **options):
    """Three classes whose variances are in the ratio 1:2:3 and rise over five occasions."""
    ratio = np.array([1.0, 2.0, 3.0])
    resid = np.outer(ratio, np.linspace(0.2, 0.4, options.get("visits", 5)))
    lines = [[0, 0], [2, -0.3], [4, 0.3]]
    return mixture(n, lines, ratio[:, None, None] * PSI, resid, [0.5, 0.3, 0.2], seed, **options)


def lee_harring(n=500, seed=0, **options):
    """Lee and Harring's best-separated population."""
    return mixture(n, [[40.82, 4], [48, 3]], [[18, 1.2], [1.2, 2]], 15, [0.5, 0.5], seed, visits=4, **options)


def two(n=300, seed=0, **options):
    """Two well-separated classes with equal variances."""
    return mixture(n, [[0, 0.2], [4, -0.3]], 2 * PSI, 0.4, [0.6, 0.4], seed, **options)


def with_covariates(data, seed=0):
    """Adds a baseline covariate x, a time-varying one w, and a factor, each with an effect on y."""
    random, subject = np.random.default_rng(seed + 1000), pd.factorize(data["id"])[0]
    x = (random.normal(size=subject.max() + 1))[subject] + 0.4 * data["true_class"]
    arm = random.choice(["control", "drug", "placebo"], subject.max() + 1)[subject]
    w = random.normal(size=len(data))
    return data.assign(x=x, w=w, arm=arm, y=data["y"] + 0.3 * x + 0.2 * w + 0.5 * (arm == "drug"))
