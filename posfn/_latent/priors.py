"""What the latent model and its heads believe before they see a table.

Targets have a mean of 1, and the latent function is in units of their spread. Each value was
chosen on simulations and on the benchmarks' tuning tables.
"""

# "identity" and "sqrt" round off their corner at zero, so that a row which they put below it can
# still pull the fit back up. This is the width for a link that the user names, and the range of
# a learned one.
CORNER, CORNERS = 0.01, (1e-3, 0.3)

# The variance is a multiple of (mean + shift)^power, for one of these pairs. A high power with a
# small shift would let exact zeros outweigh every other row. A normal prior of unit deviation
# centres the power on Poisson's.
VARIANCES = ((0.0, 0.1), (0.5, 0.1), (1.0, 0.1), (1.0, 0.001), (1.5, 0.1), (1.25, 0.01))

# Gamma and Tweedie loss add their own power, with this quantile of the positive targets as a shift.
SMALL_SHARE = 0.02
# If that quantile is so small, the shifts above would drown it, and any loss adds this power. On a
# narrower range it would cost the large targets more than it gave the small ones.
VAST = 0.003, 1.5

# A residual is wild beyond a multiple of a quantile of those on its side: about four deviations of
# normal noise, or two if the fit should follow the median.
REACH, ROBUST_REACH = (0.98, 1.5), (0.5, 3.0)

# The terms are learned without the wild rows. The members see them, and may multiply a term's
# variance by at most this.
REGROWTH = 4.0

# A row is noisy once its variance is about this multiple of its squared mean.
NOISY = 2.0

# The evidence, in nats, that the columns' curves must add together, and so must the broad and the
# stationary term. Less is what fitting their settings to noise gives. Then what each of those two
# must add alone.
GAIN, IDLE_GAIN = 4.0, 0.5
# The same for the local term, and for each of its scales, which come from several starts.
LOCAL_GAIN = (4.0, 1.5)
# The z-score at which the rows of a day clearly agree, or two columns clearly act together. Columns
# have many pairs, so those need some more squared score too.
CLEAR_SCORE, PRODUCT_GAIN = 5.0, 20.0

# A column of time has at most so many shifts in its level, each at first of this size.
SHIFTS, SHIFT = 3, 3.0
# A shift must have held for this share of the times, unless it is a launch.
SETTLED = 0.04
# The doubt that an odd last date leaves, beside its size: that of an even chance that it stays.
PASSING_DOUBT = 0.5

# The degrees of freedom of the days' effects.
DAY_FREEDOM = 3.0

# Events are as noisy as their size implies, unless the other rows foresee which rows have them,
# to this share of a constant's squared error.
FORESEEN = 0.2

# The rows that the settings need before one fit's left-out errors are honest: for those that the
# columns share, and for each column's own.
SHARED_ROWS, COLUMN_ROWS = 60, 20

# A label's or a phase's own effect places it in the joint kernels, if so many rows, groups or turns
# share that effect. With fewer it would tell each row its own target.
LABEL_ROWS = 10

# With no trend and no named link, a mean passes the largest target by at most this share of it, or
# by more on fewer rows, plus a multiple of the spread of so many largest targets.
ROOM, ROOM_ROWS, TAIL_ROWS = 0.5, 10_000, 5

# The level's deviation, which is so large that the level is free.
LEVEL = 10.0

# The joint kernels. Their softness runs from the exponential kernel's to nearly the Gaussian's,
# which is the stationary term's.
SOFTNESS, STATIONARY_SOFTNESS = (0.03, 5.0), 20.0

# The first guess at a joint kernel's scales, which the columns share by their main effects. A
# normal prior on their logarithms, of this precision, asks for evidence before they part from it.
BROAD_SCALE, STATIONARY_SCALE = 1.5, 0.7
SCALE_PRECISION, LOCAL_PRECISION = 2.0, 0.3

# The stationary term sees only numeric columns, so it takes part where those have this share of the
# main effects. It starts large, or the columns' curves would keep what it explains better.
STATIONARY_SHARE, STATIONARY_VARIANCE = 0.75, 5.0

# How far a member's share may be from an equal one. A member with this multiple of the best one's
# deviance gets none, or its errors would pass for doubt about the fit.
SHARE_DEVIATION, WORST_MEMBER = 0.3, 2.0

# How far a head's root may be from the latent one: a little if both estimate the mean.
MEAN_DEPARTURE, DEPARTURE = 0.02, 2.0
