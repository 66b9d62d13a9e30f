"""Every size past which a job is refused. A test holds docs/limits.md to this table."""

# Kernel models.
LANDMARKS = 2_000
FEATURE_ENTRIES = 250_000_000
QUANTILE_SUM_ENTRIES = 50_000_000
QUANTILE_FEATURE_ENTRIES = 500_000_000
SHAPED_QUANTILES = 25  # each has up to 60 control points, in one dense linear system
CONE_ATOMS = 2_000
NNLS_ENTRIES = 100_000_000
CONIC_COEFFICIENTS = 20_000_000  # CVXPY peaks at about 250 bytes for each
SCS_ORDER = 400
INTERIOR_POINT_ORDER = 130  # their Hessian has order**4 / 4 entries
INTERIOR_ORDER = 8_000  # of the dense system in our own method, which peaks at five such matrices
INTERIOR_ENTRIES = 100_000_000
TABLE_COLUMNS = 2_000
TABLE_ENTRIES = 500_000_000  # a fit peaks at 30 to 50 bytes for each
TABLE_LABELS = 100_000
TABLE_CODES = 2_000  # a column's first few labels are dense features, and inputs of the kernels
SIMULATED_EVENTS = 50_000_000

# Selectors.
ACTIVE_COLUMN_ENTRIES = 250_000_000
PATH_ENTRIES = 250_000_000
SELECTION_COEFFICIENTS = 4_000_000  # a dense A on 2,000 atoms
RESCALED_ATOMS = 200
PROJECTED_LASSO_ENTRIES = 25_000_000
DENSE_ORDER = 10_000  # a matrix of 0.8 GB

# Value estimators.
TRANSITION_FEATURE_ENTRIES = 200_000_000
STATE_FEATURE_ENTRIES = 2 * TRANSITION_FEATURE_ENTRIES  # a transition has two states
UNSELECTED_ATOMS = 2_000_000
UNSELECTED_ORDER = 5_000  # a search for the ridge, or LSPI, factorises it dozens of times
ACTIONS = 10_000
STATE_ACTION_PAIRS = 100_000_000
H1_ENTRIES = 50_000_000
FLOOR_COEFFICIENTS = 4_000_000

# Dictionaries.
PROTO_VALUE_ENTRIES = 100_000_000
WAVELET_ENTRIES = 400_000_000
WAVELET_LEVELS = 40  # each squaring doubles the rounding error in the eigenvalue 1
TRANSFORM_ENTRIES = 400_000_000
GRAPH_VERTICES = 100_000_000
GRID_ATOMS = 10_000_000
