# Which settings let direct training learn HSS from plentiful data?
family: hss
measure_subtasks: false
budgets: [16k]
seeds: 2
train: {steps: 3000, batch_size: 128, eval_every: 500}
arms:
  alone: {}
  mixed: {subtasks: 8k}
axes:
  train.muon_learning_rate: [0.007, 0.02]
