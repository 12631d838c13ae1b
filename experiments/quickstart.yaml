# Does a model need more samples to apply two lookup tables in a row than to apply one?
# Sized for about five minutes on two cores.
family: lookup
model: 50k
train: {min_steps: 500}    # so small a model learns fast, so a run may end sooner than usual
budgets: [800, 2400, 7200]
tasks:
  single-lookup: {budgets: [100, 300, 900]}
