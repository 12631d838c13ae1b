# PEN at its stall near 0.87, for `complab explain`. See docs/explain.md.
family: pen
measure_subtasks: false
budgets: [64k]
seeds: [1]    # seed 0 leaves the stall before step 3,000
train: {steps: 3000, eval_every: 250}
arms:
  alone: {}
  mixed: {subtasks: 2k, mixing: samples, train: {steps: 5000}}    # it reaches the stall later
