"""The constants that decide how the sampler behaves. ESS is the effective sample size."""

# Shares of the ESS left by the latest renewal. Below the first, particles are renewed before the
# next reading, while the instrument is busy; below the second, before answering.
RENEW_SOON, RENEW_NOW = 0.35, 0.25
# The standard error of log evidence that a renewal aims for at 2,048 particles: under 1% in odds.
GOOD_ERROR = 0.008
# The same where group effects are integrated out, which leaves about this much error anyway.
NOISY_ERROR = 0.03
# A longer table is absorbed in rounds that quadruple the rows, so tempering sees only a few.
LONG_TABLE = 256
# A parameter that moves by this many sds shows that the new data conflict with the old.
CONFLICT_SDS = 3.5
# The prior's share of the draws bounds the weights; with several modes it also finds lost ones.
PRIOR_SHARE, MULTIMODAL_PRIOR_SHARE = 1 / 16, 1 / 4
# With group effects, draws also follow the posterior to these powers: their shares, and tree depth.
OUTSKIRTS, OUTSKIRTS_DEPTH = {1 / 4: 1 / 10, 1 / 20: 1 / 16}, 3
# Bounds on one renewal's time and memory: tree depth, doublings of the draws, draws, and refits.
MOST_DEPTH, MOST_DOUBLINGS, MOST_DRAWS, MOST_REFITS = 7, 4, 2**19, 8
# One cloud holds at most this many scores, 64 MB of them, whatever the number of parameters.
MOST_SCORES = 2**23
# Each tempering stage keeps this share of the ESS: enough to fit the next proposal to.
KEPT_ESS = 0.3
# After the patient stages the power must grow by a fixed factor, so that tempering always ends.
PATIENT_STAGES, HASTY_GROWTH, MOST_STAGES = 40, 1.5, 120
# Rows that take more stages than this to temper out again are gross outliers: a refit is safer.
REMOVAL_STAGES = 8
# Chains have parted once each has accepted this many moves, plus one for every two parameters.
ACCEPTED_MOVES, MOST_SWEEPS = 4, 40

# The cost in operations, each about a nanosecond, of one call of the model, and for each particle,
# of a reading's density, of drawing a parameter, and of solving for one state of an ODE.
CALL_COST, READING_COST, PARAMETER_COST, STATE_COST = 150_000, 4, 40, 4000
# Integrating group effects multiplies the cost of a row by about this much.
INTEGRAL_COST = 100
# A mode this many nats below the heaviest is forgotten, until the next search.
FAINT = 20.0
# Bounds on a search: a start's iterations, the peaks taken from a scan, and the optima kept.
MOST_ITERATIONS, MOST_PEAKS, MOST_OPTIMA = 600, 64, 400
# A table's search keeps up to this many optima if all of them matter.
MOST_HEAVY_OPTIMA = 2048
# Batches of starts double in size, until this many independent starts have reached the best fit.
FIRST_STARTS, MOST_STARTS, ENOUGH_HITS = 16, 128, 8
# Scouts in each round, and their steps besides two for each parameter: enough to go a few sds.
SCOUTS, SCOUT_STEPS = 32, 16
# Scouts measure only the near part of a blind spot, so the error counts it this many times.
UNSEEN = 3
# Besides those at the optima, a mixture keeps at most this many components.
MOST_COMPONENTS = 512
# The fast path gives way after this many operations, or this many clouds' worth if that is more;
# much later where group effects are integrated, since what takes over is slow too.
FAST_WORK, FAST_DRAWS, GUIDED_DRAWS = 6e8, 10, 100
# The same for a rough answer, such as the chance of an outlier: enough for about 20 stages.
ROUGH_DRAWS = 30
# A table's verification may take this many operations, or this many evaluations if that is more.
HARD_WORK, HARD_EVALUATIONS = 1e10, 300_000
# The shares of that for one reading, with a search for modes and with only the known ones followed.
READING_SHARE, FOLLOWING_SHARE = 1 / 4, 1 / 12
# The search may use this share of a verification's budget.
SEARCH_SHARE = 0.45
# With fewer readings than parameters, the fast path gets this share of its work, and the search
# the square of it.
EARLY_SHARE = 1 / 8
# A posterior that has been hard is searched again when its data have grown by this factor.
SEARCH_GROWTH = 1.25
# Others are searched as their data double, if they have this many parameters, or have shrunk to
# exp(-NARROW) of the prior, so that its draws would no longer land in a second mode.
MANY_PARAMETERS, NARROW = 5, 10.0
# Above this share of the prior's variance, a direction may be one along which nothing changes.
LOOSE = 0.3
# So many effective particles are enough to judge that.
SHAPE_ESS = 50
# The error that a hard posterior aims for, and that beyond which any evidence is unreliable.
HARD_ERROR, MOST_ERROR = 0.025, 0.1
# Old particles that show this many nats more evidence than new ones reveal a lost mode.
OVERSTATED = 5.0
# An optimum fits better than the particles' own if its log likelihood is this much higher.
BETTER = 2.0
# A reading that leaves less than this share of the ESS may have raised a new mode.
UPSET = 0.01
# A variance of the log likelihood that is this far above a normal posterior's calls for a search.
FUNNEL = 10.0
# A scan of one parameter may take this many operations, or this many points if that is more.
SCAN_WORK, SCAN_POINTS = 2e9, 2000
# Beyond this size, a log likelihood's rounding error is no longer small.
LARGEST = 1e13
