"""Matrix factorisations. NumPy's `LinAlgError` is a ValueError already."""

import numpy as np

cholesky = np.linalg.cholesky
eigh = np.linalg.eigh
solve = np.linalg.solve
svd = np.linalg.svd


def det(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.det(x))


def qr(x: np.ndarray, complete: bool) -> tuple[np.ndarray, np.ndarray]:
    return np.linalg.qr(x, "complete" if complete else "reduced")
