# Does a model need more samples to apply two lookup tables in a row than to apply one?
# Sized for a minute or two on two cores.
family: lookup
model: 50k
# So small a model learns fast. N* is stated for this step budget.
train: {min_steps: 500, max_steps: 4k}
budgets: [600, 2k, 6k]
tasks:
  single-lookup: {budgets: [50, 150, 450]}
