# PEN on plentiful data, with the loss on the answer and on all tokens.
family: pen
measure_subtasks: false
train: {steps: 16000, eval_every: 250}
budgets: [64k]
seeds: 2
arms:
  alone: {}
  loss-on-all: {train: {loss: all}}
