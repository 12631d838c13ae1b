# Which settings let direct training learn HSS from plentiful data?
family: hss
measure_subtasks: false
budgets: [32k]
seeds: 1
model: 50k
train: {steps: 2500, batch_size: 64, muon_learning_rate: 0.007, eval_every: 500}
arms:
  alone: {}
  default-rate: {train: {muon_learning_rate: 0.02}}
