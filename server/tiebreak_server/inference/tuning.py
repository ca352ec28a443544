"""The constants that decide how the sampler behaves. ESS is the effective sample size."""

# Shares of the ESS left by the latest renewal. Below the first, particles are renewed before the
# next reading, while the instrument is busy; below the second, before answering.
RENEW_SOON, RENEW_NOW = 0.35, 0.25
# The standard error of log evidence that a renewal aims for at 2,048 particles: under 1% in odds.
GOOD_ERROR = 0.008
# A longer table is absorbed in rounds that quadruple the rows, so tempering sees only a few.
LONG_TABLE = 256
# A parameter that moves by this many sds shows that the new data conflict with the old.
CONFLICT_SDS = 3.5
# The prior's share of the draws bounds the weights; with several modes it also finds lost ones.
PRIOR_SHARE, MULTIMODAL_PRIOR_SHARE = 1 / 16, 1 / 4
# Bounds on one renewal's time and memory: tree depth, doublings of the draws, draws, and refits.
MOST_DEPTH, MOST_DOUBLINGS, MOST_DRAWS, MOST_REFITS = 7, 4, 2**19, 8
# Each tempering stage keeps this share of the ESS: enough to fit the next proposal to.
KEPT_ESS = 0.3
# After the patient stages the power must grow by a fixed factor, so that tempering always ends.
PATIENT_STAGES, HASTY_GROWTH, MOST_STAGES = 40, 1.5, 120
# Chains have parted once each has accepted this many moves, plus one for every two parameters.
ACCEPTED_MOVES, MOST_SWEEPS = 4, 40
