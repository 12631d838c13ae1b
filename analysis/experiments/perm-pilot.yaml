# Which settings let direct training learn PERM from plentiful data?
family: perm
measure_subtasks: false
budgets: [128k]
seeds: 1
train: {steps: 4000, batch_size: 64, muon_learning_rate: 0.007, eval_every: 500}
arms:
  alone: {}
  deeper: {model: {layers: 4, heads: 4}}
