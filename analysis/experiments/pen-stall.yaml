# PEN at its stall near 0.87, for `complab explain`. See docs/trained-models.md.
# The seeds are ones that are in the stall when their steps end.
family: pen
measure_subtasks: false
train:
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
budgets: [64k]
arms:
  alone: {seeds: [1], train: {steps: 3000, eval_every: 250}}
  mixed: {seeds: [0], subtasks: 2k, mixing: samples, train: {steps: 3000, eval_every: 250}}
