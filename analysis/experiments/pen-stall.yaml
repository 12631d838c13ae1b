# PEN at its stall near 0.87, for `complab explain`. See docs/trained-models.md.
# The seeds are ones that are in the stall when their steps end.
family: pen
measure_subtasks: false
budgets: [64k]
arms:
  alone: {seeds: [1], train: {steps: 3000, eval_every: 250}}
  mixed: {seeds: [0], subtasks: 2k, mixing: samples, train: {steps: 3000, eval_every: 250}}
