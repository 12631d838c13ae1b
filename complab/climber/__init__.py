"""A discrete learner: hill climbing on a table that strings given primitives together."""
