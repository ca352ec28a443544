"""Stated limits on differential equations. docs/odes.md lists them."""

from tiebreak_server.modeling.limits import Limit

STATES = Limit("states of an ODE", 160)
EVENTS = Limit("entries in ode.events", 100)
SAMPLES = Limit("different times in at(state, time)", 64)
STEP_SIZE = Limit("operations in one ODE step", 200_000)
# A solve that passes this one fails alone. The two means, over many solves, refuse the call.
STEPS = Limit("steps in one ODE solve", 20_000)
MEAN_STEPS = Limit("ODE work, in mean steps per solve", 4_000)
MEAN_OPERATIONS = Limit("ODE work, in mean operations per solve", 20_000_000)
