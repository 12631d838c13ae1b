# Does a model that has learned to apply two lookup tables in a row manage pairs that it has never seen?
family: lookup
model: 50k
# So small a model learns fast. The low cap saves time on runs that stay at 0, which a higher one may let pass.
train:
  min_steps: 500
  max_steps: 4k
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
budgets: [800, 2400, 7200, 22k]
tasks:
  single-lookup: {budgets: [100, 300, 900]}
tests:
  new-pairs: {combinations: 0.2}
