# PEN on plentiful data, with the loss on the answer and on all tokens.
family: pen
measure_subtasks: false
train:
  steps: 16000
  eval_every: 250
  # The published table has the default recipe of version 0.2.
  learning_rate: 3e-3
  weight_decay: 0.1
  other_weight_decay: 0
  decay_share: 0.3
budgets: [64k]
seeds: 2
arms:
  alone: {}
  loss-on-all: {train: {loss: all}}
