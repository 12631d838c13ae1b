"""A discrete learner: hill climbing on a lookup table that composes given primitives."""
