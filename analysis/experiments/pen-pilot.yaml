# Which settings let direct training learn PEN from plentiful data?
family: pen
measure_subtasks: false
budgets: [64k]
seeds: 1
train: {steps: 4000, batch_size: 32, muon_learning_rate: 0.007, eval_every: 500}
arms:
  alone: {}
  default-rate: {train: {muon_learning_rate: 0.02}}
