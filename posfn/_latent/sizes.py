"""How much of the latent model a table of so many rows gets.

A few hundred settings need far fewer rows than the weights do. So a sample learns them, and it
grows with the table, as does the terms' resolution. The weights and the local term take every row.
"""

ALL_ROWS = 16_000  #: up to so many, the sample is the whole table


def growth(n_rows: int, power: float) -> float:
    return max(n_rows / ALL_ROWS, 1.0) ** power


def sample_rows(n_rows: int) -> int:
    """Return how many rows choose the terms and the links."""
    return n_rows if n_rows <= ALL_ROWS else max(broad_rows(n_rows), ALL_ROWS // 3)


def broad_rows(n_rows: int) -> int:
    """Return how many rows learn the scales of the broad and the stationary term."""
    return min(int(3_000 * growth(n_rows, 1 / 2)), 24_000)


def neighbourhood_rows(n_rows: int) -> int:
    """Return how many rows share a block of the local term. Each row holds as many numbers."""
    return min(n_rows, 128 if n_rows <= ALL_ROWS else 64)


def most_landmarks(n_rows: int) -> int:
    return int(min(4 * n_rows**0.5, 600 * growth(n_rows, 1 / 9)))
